#include "ops/indexing/embedding_bag.hpp"

#include <algorithm>

#include "kernels/indexing/embedding_bag.hpp"
#include "ops/core/layout.hpp"

namespace oldflame::ops {

Refusal refusal(const EmbeddingBag& op) {
  const DType index = op.indices.type;
  if (!is_real(op.table.type) || op.table.rank() > 2 || op.table.extent[0] == 0) {
    return refuse("table", op.table, "be a real matrix with columns");
  }
  if (op.out.type != op.table.type || op.out.rank() > 2 || op.out.extent[0] != op.table.extent[0]) {
    return refuse("output", op.out, "be a matrix of rows like those of " + describe(op.table));
  }
  if (auto no = layout::refuse_unless_index("indices", op.indices)) return no;
  if (op.indices.rank() > 1) return refuse("indices", op.indices, "be a vector");
  const int64_t bags = op.out.extent[1];
  if (op.offsets.type != index || op.offsets.rank() > 1 || op.offsets.extent[0] < bags) {
    return refuse("offsets", op.offsets, "be an index for each bag");
  }
  if (op.sizes.type != index || op.sizes.elements() != bags) {
    return refuse("sizes", op.sizes, "have room for an index for each bag");
  }
  if (op.winners && (op.winners->type != index || op.winners->extent != op.out.extent)) {
    return refuse("winners", *op.winners, "be indices in the output's shape");
  }
  if (op.weights &&
      (op.weights->type != op.table.type || op.weights->extent != op.indices.extent)) {
    return refuse("weights", *op.weights, "have the table's type and the indices' shape");
  }
  return refuse_if_too_many(std::max(op.out.elements(), op.indices.elements()));
}

void run(Context& context, const EmbeddingBag& op) {
  require("embedding bag", refusal(op));
  if (op.out.elements() == 0) return;
  const kernels::EmbeddingBagParams p = {
      .out = make_operand(op.out),
      .winners = layout::operand_of(op.winners),
      .table_columns = make_operand(layout::first_along(op.table, 1)),
      .indices = make_operand(op.indices),
      .weights = layout::operand_of(op.weights),
      .offsets = make_operand(op.offsets),
      .sizes = make_operand(op.sizes),
      .row_stride = op.table.stride[1],
      .table_rows = op.table.extent[1],
      .skipped = op.skipped,
      .columns = Divisor::of(op.out.extent[0]),
      .bags = static_cast<uint32_t>(op.out.extent[1]),
      .offset_count = static_cast<uint32_t>(op.offsets.extent[0]),
      .index_count = static_cast<uint32_t>(op.indices.extent[0]),
      .mean = op.pooling == BagPooling::kMean,
      .max = op.pooling == BagPooling::kMax};
  Grid grid = grid_of_items((int64_t{p.index_count} + p.bags) * op.out.extent[0], 0);
  grid.blocks = divide_up(op.out.elements(), grid.threads);
  context.launch(
      {"embedding_bag", is_float(op.out.type) ? "embedding_bag_float" : "embedding_bag_double"},
      grid, p);
}

}  // namespace oldflame::ops
