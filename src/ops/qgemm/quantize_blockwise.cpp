#include "ops/qgemm/quantize_blockwise.hpp"

#include <algorithm>
#include <numeric>

#include "kernels/qgemm/quantize_blockwise.hpp"
#include "ops/core/launching.hpp"

namespace oldflame::ops {
namespace {

Refusal refuse_unless_dense_floats(std::string_view role, const Tensor& tensor) {
  if (auto no = refuse_unless_float(role, tensor)) return no;
  if (auto no = refuse_unless_array(role, tensor, tensor.type, tensor.elements())) return no;
  return refuse_if_too_many(tensor.elements());
}

void sort_levels(const NibbleLevels& levels, kernels::QuantiseBlockwiseParams& p) {
  std::array<uint64_t, kernels::kNibbleLevels> codes{};
  std::iota(codes.begin(), codes.end(), 0);
  std::ranges::stable_sort(codes, {}, [&](uint64_t code) { return levels.at(code); });
  for (size_t rank = 0; rank < codes.size(); ++rank) {
    p.ascending_levels[rank] = levels.at(codes.at(rank));
    p.codes_by_rank |= codes.at(rank) << 4 * rank;
  }
}

bool has_whole_eights(const DequantiseBlockwise& op) {
  const BlockwiseMatrix& w = op.weights;
  const int64_t block = w.layout == CodeLayout::kSignedBytes ? w.length : w.block;
  return w.layout != CodeLayout::kInt4Tiles && w.codes.data % 8 == 0 && op.out.data % 16 == 0 &&
         (w.length | block | op.first_place | op.out.extent[0]) % 8 == 0;
}

}  // namespace

Refusal refusal(const QuantiseBlockwise& op) {
  if (auto no = refuse_unless_dense_floats("input", op.in)) return no;
  const auto* const table = std::get_if<Tensor>(&op.levels);
  if (op.block <= 0 || op.block >= kernels::kMaxIndex || (table == nullptr && op.block % 2 != 0))
    return "a block must have a positive size, and an even one for nibbles";
  if (table != nullptr) {
    if (auto no = refuse_unless_array("levels", *table, DType::kF32, kernels::kByteLevels))
      return no;
  }
  const int64_t count = op.in.elements();
  const int64_t bytes = table != nullptr ? count : divide_up(count, 2);
  if (auto no = refuse_unless_array("codes", op.codes, DType::kU8, bytes)) return no;
  return refuse_unless_array("scales", op.scales, DType::kF32, divide_up(count, op.block));
}

void run(Context& context, const QuantiseBlockwise& op) {
  require("quantise blockwise", refusal(op));
  if (op.in.elements() == 0) return;
  const int64_t blocks = op.scales.elements();
  kernels::QuantiseBlockwiseParams p = {.codes = op.codes.data,
                                        .scales = op.scales.data,
                                        .in = {op.in.data, op.in.type},
                                        .count = static_cast<uint32_t>(op.in.elements()),
                                        .block = static_cast<uint32_t>(op.block),
                                        .blocks = static_cast<uint32_t>(blocks)};
  if (const auto* const table = std::get_if<Tensor>(&op.levels)) {
    p.level_table = table->data;
  } else {
    sort_levels(std::get<NibbleLevels>(op.levels), p);
  }
  Grid grid = grid_of_items(op.in.elements() + 32 * blocks, 0);
  grid.blocks = divide_up(32 * blocks, grid.threads);
  context.launch({"quantize_blockwise", "quantise"}, grid, p);
}

Refusal refusal(const QuantiseRows& op) {
  if (auto no = refuse_unless_dense_floats("input", op.in)) return no;
  if (auto no = refuse_unless_array("codes", op.codes, DType::kI8, op.in.elements())) return no;
  if (auto no = refuse_unless_array("scales", op.scales, DType::kF32, op.in.rows())) return no;
  if (!op.outliers) return {};
  return refuse_unless_array("outliers", *op.outliers, DType::kI32, op.in.extent[0]);
}

void run(Context& context, const QuantiseRows& op) {
  require("quantise rows", refusal(op));
  if (op.in.rows() == 0) return;
  context.launch({"quantize_blockwise", "quantise_rows"},
                 grid_of_rows(op.in.rows(), op.in.extent[0]),
                 kernels::QuantiseRowsParams{.codes = op.codes.data,
                                             .scales = op.scales.data,
                                             .outliers = op.outliers ? op.outliers->data : 0,
                                             .in = {op.in.data, op.in.type},
                                             .length = static_cast<uint32_t>(op.in.extent[0]),
                                             .threshold = op.threshold});
}

Refusal refusal(const DequantiseBlockwise& op) {
  if (auto no = refuse_blockwise(op.weights)) return no;
  if (auto no = refuse_unless_dense_floats("output", op.out)) return no;
  if (op.out.rank() > 2 || std::min(op.first_place, op.first_row) < 0 ||
      op.first_place + op.out.extent[0] > op.weights.length ||
      op.first_row + op.out.extent[1] > op.weights.rows) {
    return refuse("output", op.out, "be a rectangle of the matrix");
  }
  return {};
}

void run(Context& context, const DequantiseBlockwise& op) {
  require("dequantise blockwise", refusal(op));
  if (op.out.elements() == 0) return;
  const int width = has_whole_eights(op) ? 8 : 1;
  const int64_t items = op.out.elements() / width;
  context.launch(
      {"quantize_blockwise", width == 8 ? "dequantise_8" : "dequantise_1"},
      grid_of_items(items, 5 * width),
      kernels::DequantiseBlockwiseParams{.weights = blockwise_params(op.weights),
                                         .out = {op.out.data, op.out.type},
                                         .first_row = static_cast<uint32_t>(op.first_row),
                                         .first_place = static_cast<uint32_t>(op.first_place),
                                         .row_items = Divisor::of(op.out.extent[0] / width),
                                         .items = static_cast<uint32_t>(items)});
}

}  // namespace oldflame::ops
