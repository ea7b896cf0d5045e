#include "ops/qgemm/qgemm_launch.hpp"

#include <algorithm>

#include "kernels/qgemm/prepare_activations.hpp"
#include "ops/fusion/fused.hpp"
#include "ops/qgemm/staging.hpp"
#include "ops/qgemm/tiled_launch.hpp"

namespace oldflame::ops {
namespace {

using kernels::Arithmetic;
using kernels::kGroupSize;
using kernels::kQGemmThreads;

bool takes_gemv(const Context& context, const QGemm& op) {
  return op.in.extent[1] <= most_gemv_columns(context, op.weights.type);
}

// How many rows of the input and of the weights have their ranges found.
struct Ranges {
  Ranges(Arithmetic arithmetic, const QGemm& op)
      : columns(kernels::scales_columns(arithmetic) ? op.in.rows() : 0),
        rows(kernels::scales_rows(arithmetic, op.weights.type) ? op.weights.rows() : 0) {}

  int64_t columns, rows;
};

Arithmetic arithmetic_of(const Context& context, DType weights) {
  return kernels::qgemm_arithmetic(context.info().target, weights);
}

int64_t prepared_bytes(Arithmetic arithmetic, const ColumnTiles& tiles) {
  return tiles.in_all * tiles.width * tiles.groups * kernels::tile_words(arithmetic) * 4;
}

ColumnTiles tiles_of(const Context& context, const QGemm& op) {
  return {op, choose_tiling(context, op.weights.type, op.in.extent[1]).width};
}

void find_ranges(Context& context, const Tensor& matrix, DevicePtr out) {
  const auto bytes = static_cast<double>(matrix.rows() * (matrix.row_bytes() + 1024));
  context.launch({"prepare_activations", "ranges"},
                 {divide_up(matrix.rows(), kQGemmThreads / 32), kQGemmThreads, 4 * bytes, bytes},
                 kernels::RangeParams{.out = out,
                                      .in = matrices_of(matrix),
                                      .type = matrix.type,
                                      .rows = Divisor::of(matrix.extent[1]),
                                      .count = static_cast<uint32_t>(matrix.rows()),
                                      .depth = static_cast<uint32_t>(matrix.extent[0])});
}

}  // namespace

int64_t most_gemv_columns(const Context& context, DType weights) {
  if (has_codebook(weights)) return kMostCodebookColumns;
  const Tuning& tuning = context.tuning();
  return is_quantised(weights) ? tuning.matvec_columns_quantised : tuning.matvec_columns_float;
}

int64_t tiled_width(const Context& context, DType weights) {
  return wide_tiling(context, weights).width;
}

// Prepared activations, then the ranges of columns and of rows.
int64_t tiled_scratch_needed(const Context& context, const QGemm& op, const ColumnTiles& tiles) {
  const Arithmetic arithmetic = arithmetic_of(context, op.weights.type);
  const Ranges ranges(arithmetic, op);
  return prepared_bytes(arithmetic, tiles) + 4 * (ranges.columns + ranges.rows);
}

void launch_tiled(Context& context, const QGemm& op, std::span<const ColumnTiles> passes,
                  DevicePtr scratch, bool is_prepared) {
  const Arithmetic arithmetic = arithmetic_of(context, op.weights.type);
  const Ranges ranges(arithmetic, op);
  const DevicePtr column_ranges = scratch + prepared_bytes(arithmetic, passes.front());
  const DevicePtr row_ranges = column_ranges + 4 * ranges.columns;
  if (ranges.columns > 0 && !is_prepared) find_ranges(context, op.in, column_ranges);
  if (ranges.rows > 0) find_ranges(context, op.weights, row_ranges);
  const DevicePtr used = round_up(row_ranges + 4 * ranges.rows, kScratchAlignment);
  const Spare spare = {used,
                       static_cast<int64_t>(context.scratch() + context.scratch_bytes() - used)};
  const TiledProduct product = {op, scratch, row_ranges};
  for (const ColumnTiles& tiles : passes) {
    if (!is_prepared) {
      kernels::QGemvParams p = qgemv_params(op, tiles);
      prepare_input(context, arithmetic == Arithmetic::kFloat ? "prepare_float" : "prepare_native",
                    op.weights.type, tiles, scratch, p, column_ranges);
    }
    launch_tiles(context, {&product, 1}, {arithmetic, static_cast<int>(tiles.width)}, tiles,
                 column_ranges, spare);
  }
}

int64_t scratch_needed(const Context& context, const QGemm& op) {
  if (takes_gemv(context, op)) return gemv_scratch_needed(context, op, gemv_tiles(op));
  return tiled_scratch_needed(context, op, tiles_of(context, op));
}

void launch_qgemm(Context& context, const QGemm& op, DevicePtr scratch) {
  if (takes_gemv(context, op)) return launch_gemv(context, op, gemv_tiles(op), scratch);
  const ColumnTiles tiles = tiles_of(context, op);
  launch_tiled(context, op, {&tiles, 1}, scratch);
}

bool is_plain_tiled(const Context& context, const QGemm& op) {
  return op.in.rank() <= 2 && !takes_gemv(context, op) && is_ready(op.weights) &&
         op.in.type == DType::kF32 && is_ready(op.in) &&
         scratch_needed(context, op) <= static_cast<int64_t>(context.scratch_bytes());
}

void run_tiled(Context& context, const QGemm& op, bool is_prepared) {
  const ColumnTiles tiles = tiles_of(context, op);
  launch_tiled(context, op, {&tiles, 1}, context.scratch(), is_prepared);
}

ColumnTiles::ColumnTiles(const QGemm& op, int64_t tile_width)
    : width(tile_width),
      in_batch(divide_up(op.in.extent[1], width)),
      in_all(in_batch * op.in.extent[2]),
      groups(divide_up(op.in.extent[0], kGroupSize)) {}

kernels::Matrices matrices_of(const Tensor& tensor) {
  return {tensor.data, tensor.extent[1] > 1 ? tensor.stride[1] : 0,
          tensor.extent[2] > 1 ? tensor.stride[2] : 0};
}

kernels::Product product_of(const QGemm& op, int64_t first_tile) {
  return {.out = matrices_of(op.out),
          .addend = op.addend ? matrices_of(*op.addend) : kernels::Matrices(),
          .weights = matrices_of(op.weights),
          .rows = static_cast<uint32_t>(op.out.extent[0]),
          .first_tile = static_cast<uint32_t>(first_tile)};
}

kernels::QGemvParams qgemv_params(const QGemm& op, const ColumnTiles& tiles) {
  // The places of sorted tiles count as columns too, once they are prepared.
  const int64_t places = tiles.are_sorted() ? tiles.in_all * tiles.width : 0;
  return {.products = {product_of(op, 0)},
          .routing = tiles.routing,
          .in = matrices_of(op.in),
          .columns = static_cast<uint32_t>(std::max(op.out.extent[1], places)),
          .depth = static_cast<uint32_t>(op.in.extent[0]),
          .column_tiles = Divisor::of(tiles.in_batch),
          .batches_per_weights = Divisor::of(divide_up(op.in.extent[2], op.weights.extent[2])),
          .type = op.weights.type};
}

void prepare_input(Context& context, std::string_view kernel, DType weights,
                   const ColumnTiles& tiles, DevicePtr address, kernels::QGemvParams& p,
                   DevicePtr column_ranges) {
  const int64_t quads = tiles.in_all * tiles.width * tiles.groups * kGroupSize / 4;
  context.launch(
      {"prepare_activations", kernel}, grid_of_items(quads, 64),
      kernels::PrepareParams{.out = address,
                             .in = p.in,
                             .column_ranges = column_ranges,
                             .routing = tiles.are_sorted() ? p.routing : kernels::Routing(),
                             .columns = p.columns,
                             .depth = p.depth,
                             .tile_columns = Divisor::of(tiles.width),
                             .groups = Divisor::of(tiles.groups),
                             .column_tiles = p.column_tiles,
                             .count = static_cast<uint32_t>(quads),
                             .weights = kernels::quantisation(weights)});
  p.in = {address, 4 * int64_t{p.depth}};
}

// As if every product took an FP32 multiply-add and no block found anything in the cache.
Grid qgemm_grid(const Tensor& weights, const ColumnTiles& tiles, int64_t row_tiles,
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
