// Parameters of the GEMV that multiplies several matrices by the same few columns.
#pragma once

#include "../common/addressing.hpp"

namespace oldflame::kernels {

inline constexpr int kMostGroupedMatrices = 3;

struct GroupedGemvParams {
  struct Matrix {
    Address weights, bias, out;  // the bias may be 0
    uint32_t rows;
    uint32_t first_block;  // beyond the grid for a matrix that is not there
    uint32_t row_bytes,
        column_bytes;  // between the weights' rows, and between the results' columns
  };

  Matrix matrices[kMostGroupedMatrices];
  Address in;
  uint32_t column_bytes, columns, depth;
  uint32_t lanes_log2;
  DType type;
};

}  // namespace oldflame::kernels
