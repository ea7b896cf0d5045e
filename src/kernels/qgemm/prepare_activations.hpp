// Parameters of the kernels that prepare a quantised product's operands.
#pragma once

#include "operands.hpp"

namespace oldflame::kernels {

struct RangeParams {
  Address out;
  Matrices in;
  DType type;
  Divisor rows;
  uint32_t count;  // rows of all batches
  uint32_t depth;
};

// For a GEMV. A thread takes four activations; its index is (batch, column tile, group, column,
// quad).
struct PrepareParams {
  Address out;
  Matrices in;
  Routing routing;  // if the columns are sorted
  uint32_t columns, depth;
  Divisor tile_columns, groups, column_tiles;
  uint32_t count;
  Quantisation weights;
};

}  // namespace oldflame::kernels
