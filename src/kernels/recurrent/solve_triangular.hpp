// Parameters of the triangular solve. All tensors are F32 with contiguous rows.
#pragma once

#include "../common/addressing.hpp"

namespace oldflame::kernels {

inline constexpr int kMaxTriangleRows = 128;
inline constexpr int kTriangleThreads = 32;

struct SolveTriangularParams {
  Operand out, matrix, right;  // by batch
  int64_t out_stride, matrix_stride, right_stride;
  Divisor column_blocks;
  uint32_t rows, columns;
};

}  // namespace oldflame::kernels
