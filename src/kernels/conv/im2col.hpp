// Parameters of im2col.
#pragma once

#include "../common/block_sizes.hpp"

namespace oldflame::kernels {

inline constexpr int kWindowAxes = 3;

struct SlidingAxis {
  Divisor taps, places;
  uint32_t step = 1, dilation = 1, padding = 0;
  uint32_t extent = 1;  // of the input
  int64_t stride = 0;
  // For int8: taps times dilation, and the bytes from beyond the last tap to the next axis's next.
  uint32_t span = 1, carry = 0;
};

// `in` is indexed by channel and batch together.
struct Im2colParams {
  Operand out, in;
  SlidingAxis axes[kWindowAxes];
  Divisor channels;
  uint32_t count;  // of threads
  // For int8.
  Address zero;
  Divisor places, runs;  // of an image, and of 16 bytes in a patch
  uint32_t channel_stride;
};

}  // namespace oldflame::kernels
