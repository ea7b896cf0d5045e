#include "ops/moe/add_expert_bias.hpp"

#include <algorithm>

#include "kernels/moe/add_expert_bias.hpp"
#include "ops/core/launching.hpp"

namespace oldflame::ops {

Refusal refusal(const AddExpertBias& op) {
  if (auto no = refuse_unless_float_rows("output", op.out)) return no;
  if (auto no = refuse_unless_float_rows("input", op.in)) return no;
  if (auto no = refuse_unless_float_rows("table", op.table)) return no;
  if (op.out.extent != op.in.extent) return refuse("output", op.out, "have the input's shape");
  if (op.table.extent[0] != op.in.extent[0] || op.table.rank() > 2) {
    return refuse("table", op.table, "be a matrix with the row length of " + describe(op.in));
  }
  if (op.indices.type != DType::kI32 || op.indices.elements() != op.in.rows()) {
    return refuse("indices", op.indices, "be I32, one for each row of " + describe(op.in));
  }
  return refuse_if_too_many(std::max(op.out.elements(), op.table.extent[1]));
}

void run(Context& context, const AddExpertBias& op) {
  require("add expert bias", refusal(op));
  if (op.out.elements() == 0) return;
  context.launch(
      {"add_expert_bias", "add_expert_bias"}, grid_of_items(op.out.elements(), 0),
      kernels::AddExpertBiasParams{.out = make_operand(op.out),
                                   .in = make_operand(op.in),
                                   .indices = make_operand(op.indices),
                                   .table = op.table.data,
                                   .table_stride = op.table.stride[1],
                                   .length = Divisor::of(op.in.extent[0]),
                                   .table_rows = static_cast<uint32_t>(op.table.extent[1]),
                                   .count = static_cast<uint32_t>(op.out.elements())});
}

}  // namespace oldflame::ops
