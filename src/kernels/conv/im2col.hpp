// Parameters of im2col.
#pragma once

#include "../common/block_sizes.hpp"

namespace oldflame::kernels {

inline constexpr int kWindowAxes = 3;

struct SlidingAxis {
  Divisor taps, places;
  uint32_t step, dilation, padding;
  uint32_t extent;  // of the input
  int64_t stride;
};

// `in` is indexed by channel and batch together.
struct Im2colParams {
  Operand out, in;
  SlidingAxis axes[kWindowAxes];
  Divisor channels;
  uint32_t count;
};

}  // namespace oldflame::kernels
