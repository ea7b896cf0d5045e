// Launching the matrix kernels on operands that are already as they want them: one axis of batches,
// ready weights, and a ready F32 input.
#pragma once

#include "kernels/params/matmul.hpp"
#include "ops/launching.hpp"
#include "ops/matmul.hpp"

namespace oldflame::ops {

// Whether the kernels can read this operand where it lies: packed, or float rows of whole vectors.
bool is_ready(const Tensor& operand);

int64_t scratch_needed(const Context& context, const MatMul& op);
void launch_matmul(Context& context, const MatMul& op, DevicePtr scratch);

// The rest is shared by the tiled kernel's launcher and mat-vec's.

// The columns of a product, in tiles.
struct ColumnTiles {
  ColumnTiles(const MatMul& op, int64_t tile_width);

  int64_t width;
  int64_t in_batch;
  int64_t in_all;
  int64_t groups;  // along each column
};

// An axis of extent 1 repeats.
kernels::Matrices matrices_of(const Tensor& tensor);
kernels::Product product_of(const MatMul& op, int64_t first_tile);
// With `op` as the only product, but for the fields about row tiles.
kernels::MatrixParams matrix_params(const MatMul& op, const ColumnTiles& tiles);
// Lays the input out at `address`, and points `p` there.
void prepare_input(Context& context, std::string_view kernel, DType weights,
                   const ColumnTiles& tiles, DevicePtr address, kernels::MatrixParams& p);
Grid matrix_grid(const Tensor& weights, const ColumnTiles& tiles, int64_t row_tiles,
                 int64_t tile_rows, int threads);

int64_t matvec_scratch_needed(const Context& context, const MatMul& op);
void launch_matvec(Context& context, const MatMul& op, DevicePtr scratch);

}  // namespace oldflame::ops
