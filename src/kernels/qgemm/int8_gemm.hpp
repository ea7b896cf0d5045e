// Parameters of the int8 GEMM.
#pragma once

#include "../common/block_sizes.hpp"
#include "../elementwise/activation.hpp"

namespace oldflame::kernels {

inline constexpr int kInt8Threads = 256;
inline constexpr int kInt8Tile = 64;

struct Int8GemmParams {
  // One factor, as rows that run along the depth.
  struct Side {
    Operand batches;
    int64_t stride;
    uint32_t rows;
    uint32_t flip;  // makes the left factor's bytes unsigned, and the right one's signed
    int32_t shift;  // what that adds to each
    Operand zero, scale, bias;
  };

  Side left, right;
  Operand out, residual;
  Activation activation;
  uint32_t depth;
  Divisor left_parts, right_parts;  // of the grid
};

}  // namespace oldflame::kernels
