// Parameters of the tiled transpose.
#pragma once

#include "../common/addressing.hpp"

namespace oldflame::kernels {

inline constexpr int kTransposeTile = 32;
inline constexpr int kTransposeThreads = 256;

// Axis 0 is contiguous in `out`, and axis 1 in `in`. Both are indexed by their other axes.
struct TransposeParams {
  Operand out, in;
  int64_t out_stride, in_stride;  // along the axis that is not contiguous
  uint32_t length, rows;
  Divisor length_tiles, row_tiles;
};

}  // namespace oldflame::kernels
