// im2col for int8 convolution: lays out each window as a row of bytes. A thread takes 16 of them,
// and a warp neighbouring windows.
#include "../common/numbers.cuh"
#include "im2col_int8.hpp"

namespace oldflame::kernels {

KERNEL(kPointwiseThreads, 4) im2col_int8(Im2colInt8Params p, uint32_t first_block) {
  uint32_t batch = grid_thread_index(first_block);
  if (batch >= p.count) return;
  const uint32_t place = p.places.take(batch), run = p.runs.take(batch);

  // Coordinates before the image wrap around, so that one test finds both borders.
  uint32_t tap[3], at[3], rest = place, channel = 16 * run, offset = 0;
  UNROLL for (int a = 0; a < 3; ++a) {
    const Im2colInt8Params::Axis& axis = p.axes[a];
    tap[a] = axis.taps.take(channel);
    at[a] = axis.places.take(rest) * axis.step + tap[a] * axis.dilation - axis.padding;
    offset += at[a] * axis.stride;
  }
  offset += (batch * p.channels + channel) * p.channel_stride;

  const uint32_t outside = p.zero == 0 ? 0 : load<uint8_t>(p.zero);
  Word4 words = {};
  UNROLL for (int i = 0; i < 16; ++i) {
    const bool inside = (at[0] < p.axes[0].extent) & (at[1] < p.axes[1].extent) &
                        (at[2] < p.axes[2].extent) & (channel < p.channels);
    words[i / 4] |= (inside ? load<uint8_t>(p.in + offset) : outside) << 8 * (i % 4);
    offset += p.axes[0].dilation;
    bool carries = true;
    UNROLL for (int a = 0; a < 3 && carries; ++a) {
      at[a] += p.axes[a].dilation;
      carries = ++tap[a] == p.axes[a].taps.value;
      if (!carries) break;
      tap[a] = 0;
      at[a] -= p.axes[a].span;
      offset += p.axes[a].carry;
    }
    channel += carries;
  }
  const uint64_t row = batch * p.places.value + place;
  store(p.out + 16 * (row * p.runs.value + run), words);
}

}  // namespace oldflame::kernels
