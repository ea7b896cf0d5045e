// The short causal depthwise conv1d of state-space and linear attention layers (ggml's SSM_CONV).
#include "../common/primitives.cuh"
#include "ssm_conv.hpp"

namespace oldflame::kernels {

// The input runs along tokens and the output along channels, so a warp takes a few of each.
KERNEL(kPointwiseThreads, 4) ssm_conv(SsmConvParams p, uint32_t first_block) {
  const uint32_t item = grid_thread_index(first_block);
  uint32_t sequence = item / kSsmConvChannels;
  const uint32_t token = p.tokens.take(sequence);
  const uint32_t channel =
      p.channel_groups.take(sequence) * kSsmConvChannels + item % kSsmConvChannels;
  if (item >= p.count || channel >= p.channels) return;
  const Address in = p.in.at(channel, sequence, 0) + 4ULL * token;
  const Address filter = p.filters.at(channel, 0, 0);
  float total = 0;
  NO_UNROLL for (uint32_t first = 0; first < p.taps; first += 4) {
    UNROLL for (uint32_t i = 0; i < 4; ++i) {
      const uint64_t tap = min(first + i, p.taps - 1);  // so that all eight loads go out together
      const float x = fetch_float(in + 4 * tap);
      const float weight = fetch_float(filter + 4 * tap);
      if (first + i < p.taps) total = fma(x, weight, total);
    }
  }
  store(p.out.at(token, sequence, 0) + 4ULL * channel, total);
}

}  // namespace oldflame::kernels
