#include "ops/matmul_launch.hpp"

namespace oldflame::ops {
namespace {

using kernels::Arithmetic;
using kernels::kGroupSize;
using kernels::kMatrixThreads;

bool takes_matvec(const Context& context, const MatMul& op) {
  const Tuning& tuning = context.tuning();
  return op.in.extent[1] <= (is_quantised(op.weights.type) ? tuning.matvec_columns_quantised
                                                           : tuning.matvec_columns_float);
}

// The tiled kernel's scratch memory: prepared activations, then the ranges of columns and of rows.
struct TiledPlan {
  TiledPlan(int target, const MatMul& op)
      : arithmetic(kernels::matmul_arithmetic(target, op.weights.type)),
        tiles(op, kernels::tile_columns(target, arithmetic)),
        prepared_bytes(tiles.in_all * tiles.width * tiles.groups * kernels::tile_words(arithmetic) *
                       4),
        column_ranges(kernels::scales_columns(arithmetic) ? op.in.rows() : 0),
        row_ranges(kernels::scales_rows(arithmetic, op.weights.type) ? op.weights.rows() : 0) {}

  Arithmetic arithmetic;
  ColumnTiles tiles;
  int64_t prepared_bytes, column_ranges, row_ranges;
};

void find_ranges(Context& context, const Tensor& matrix, DevicePtr out) {
  const auto bytes = static_cast<double>(matrix.rows() * (matrix.row_bytes() + 1024));
  context.launch({"prepare", "ranges"},
                 {divide_up(matrix.rows(), kMatrixThreads / 32), kMatrixThreads, 4 * bytes, bytes},
                 kernels::RangeParams{.out = out,
                                      .in = matrices_of(matrix),
                                      .type = matrix.type,
                                      .rows = Divisor::of(matrix.extent[1]),
                                      .count = static_cast<uint32_t>(matrix.rows()),
                                      .depth = static_cast<uint32_t>(matrix.extent[0])});
}

void launch_tiled(Context& context, const MatMul& op, DevicePtr scratch) {
  const TiledPlan plan(context.info().target, op);
  kernels::MatrixParams p = matrix_params(op, plan.tiles);
  p.column_ranges = scratch + plan.prepared_bytes;
  p.row_ranges = p.column_ranges + 4 * plan.column_ranges;
  p.row_tiles = Divisor::of(divide_up(op.out.extent[0], kernels::kTileRows));
  if (plan.column_ranges > 0) find_ranges(context, op.in, p.column_ranges);
  if (plan.row_ranges > 0) find_ranges(context, op.weights, p.row_ranges);
  prepare_input(context, plan.arithmetic == Arithmetic::kFloat ? "prepare_float" : "prepare_native",
                op.weights.type, plan.tiles, scratch, p);
  context.launch(
      {"matmul", "matmul", name_of(op.weights.type)},
      matrix_grid(op.weights, plan.tiles, p.row_tiles.value, kernels::kTileRows, kMatrixThreads),
      p);
}

}  // namespace

bool is_ready(const Tensor& operand) {
  if (is_quantised(operand.type)) return operand.packed;
  return operand.has_contiguous_rows() && operand.extent[0] % kernels::kDepthStep == 0 &&
         operand.rows_aligned_to(16);
}

int64_t scratch_needed(const Context& context, const MatMul& op) {
  if (takes_matvec(context, op)) return matvec_scratch_needed(context, op);
  const TiledPlan plan(context.info().target, op);
  return plan.prepared_bytes + 4 * (plan.column_ranges + plan.row_ranges);
}

void launch_matmul(Context& context, const MatMul& op, DevicePtr scratch) {
  (takes_matvec(context, op) ? launch_matvec : launch_tiled)(context, op, scratch);
}

ColumnTiles::ColumnTiles(const MatMul& op, int64_t tile_width)
    : width(tile_width),
      in_batch(divide_up(op.in.extent[1], width)),
      in_all(in_batch * op.in.extent[2]),
      groups(divide_up(op.in.extent[0], kGroupSize)) {}

kernels::Matrices matrices_of(const Tensor& tensor) {
  return {tensor.data, tensor.extent[1] > 1 ? tensor.stride[1] : 0,
          tensor.extent[2] > 1 ? tensor.stride[2] : 0};
}

kernels::Product product_of(const MatMul& op, int64_t first_tile) {
  return {.out = matrices_of(op.out),
          .addend = op.addend ? matrices_of(*op.addend) : kernels::Matrices(),
          .weights = matrices_of(op.weights),
          .rows = static_cast<uint32_t>(op.out.extent[0]),
          .first_tile = static_cast<uint32_t>(first_tile)};
}

kernels::MatrixParams matrix_params(const MatMul& op, const ColumnTiles& tiles) {
  return {.products = {product_of(op, 0)},
          .in = matrices_of(op.in),
          .columns = static_cast<uint32_t>(op.in.extent[1]),
          .depth = static_cast<uint32_t>(op.in.extent[0]),
          .column_tiles = Divisor::of(tiles.in_batch),
          .batches_per_weights = Divisor::of(op.in.extent[2] / op.weights.extent[2])};
}

void prepare_input(Context& context, std::string_view kernel, DType weights,
                   const ColumnTiles& tiles, DevicePtr address, kernels::MatrixParams& p) {
  const int64_t quads = tiles.in_all * tiles.width * tiles.groups * kGroupSize / 4;
  context.launch({"prepare", kernel}, grid_of_items(quads, 64),
                 kernels::PrepareParams{.out = address,
                                        .in = p.in,
                                        .column_ranges = p.column_ranges,
                                        .columns = p.columns,
                                        .depth = p.depth,
                                        .tile_columns = Divisor::of(tiles.width),
                                        .groups = Divisor::of(tiles.groups),
                                        .column_tiles = p.column_tiles,
                                        .count = static_cast<uint32_t>(quads),
                                        .weights = kernels::quantisation(weights)});
  p.in = {address};
}

// As if every product took an FP32 multiply-add and no block found anything in the cache.
Grid matrix_grid(const Tensor& weights, const ColumnTiles& tiles, int64_t row_tiles,
                 int64_t tile_rows, int threads) {
  const int64_t blocks = row_tiles * tiles.in_all;
  const auto depth =
      static_cast<double>(blocks) * static_cast<double>((tiles.groups + 8) * kGroupSize);
  const double weight_bytes =
      static_cast<double>(weights.row_bytes()) / static_cast<double>(weights.extent[0]);
  const auto rows = static_cast<double>(tile_rows);
  const auto columns = static_cast<double>(tiles.width);
  return {blocks, threads, depth * rows * (1.2 * columns + 3),
          depth * (rows * weight_bytes + 4 * columns)};
}

}  // namespace oldflame::ops
