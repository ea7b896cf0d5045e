// Parameters of the pooling kernels.
#pragma once

#include "../common/pixel.hpp"

namespace oldflame::kernels {

struct PoolAxis {
  Divisor step, dilation;
  Divisor places, extent;
  int32_t span, padding, padded_end;
  uint32_t numbering;  // what a step along this axis adds to an index
  bool unit;           // each window is the one element at its place
};

// A gradient reads `out` and writes `in`.
struct PoolParams {
  PixelWalk walk;
  Image out, in, indices;
  PoolAxis axes[kImageAxes];
  uint32_t channel_numbering;
  double power, divisor;
  bool adaptive, count_padding;
};

}  // namespace oldflame::kernels
