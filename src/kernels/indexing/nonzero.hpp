// Parameters of nonzero.
#pragma once

#include "../common/block_sizes.hpp"

namespace oldflame::kernels {

struct NonzeroParams {
  Address out = 0, counts = 0;
  int64_t axis_stride = 0, found_stride = 0;
  Divisor extents[kMaxInnerAxes + 1] = {};
  uint32_t axes = 0, count = 0, room = 0;
};

}  // namespace oldflame::kernels
