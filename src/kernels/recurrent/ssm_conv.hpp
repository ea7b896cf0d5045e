// Parameters of the causal 1-D convolution. All tensors are F32 with contiguous rows.
#pragma once

#include "../common/block_sizes.hpp"

namespace oldflame::kernels {

// Neighbouring threads of the convolution take so many channels, a 32-byte sector of its output.
inline constexpr int kSsmConvChannels = 8;

struct SsmConvParams {
  Heads out, in, filters;  // each by its own axes 1 to 3
  Divisor tokens, channel_groups;
  uint32_t channels, taps, count;
};

}  // namespace oldflame::kernels
