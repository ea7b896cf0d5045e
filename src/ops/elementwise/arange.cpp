#include "ops/elementwise/arange.hpp"

#include "kernels/elementwise/arange.hpp"
#include "ops/core/launching.hpp"
#include "ops/core/splitting.hpp"

namespace oldflame::ops {

Refusal refusal(const Arange& op) { return refuse_unless_float("output", op.out); }

void run(Context& context, const Arange& op) {
  require("arange", refusal(op));
  if (op.out.elements() == 0) return;
  double done = 0;
  for_each_piece(context, std::array{op.out}, {}, [&](const auto& piece) {
    const int64_t count = piece[0].elements();
    const float first = done == 0 ? op.first : static_cast<float>(op.first + done * op.step);
    context.launch({"arange", "arange"}, grid_of_items(count, 0),
                   kernels::ArangeParams{make_operand(piece[0]), static_cast<uint32_t>(count),
                                         first, op.step});
    done += static_cast<double>(count);
  });
}

Refusal refusal(const TrilTriu& op) {
  if (auto no = refuse_unless_float("output", op.out)) return no;
  if (auto no = refuse_unless_float("input", op.in)) return no;
  if (!repeats_to(op.in, op.out.extent)) {
    return refuse("input", op.in, "repeat to fill the output, " + describe(op.out));
  }
  return refuse_unless_pieces_fit(op.out, kMatrixAxes);
}

void run(Context& context, const TrilTriu& op) {
  require("tril or triu", refusal(op));
  if (op.out.elements() == 0) return;
  for_each_piece(context, std::array{op.out, op.in}, kMatrixAxes, [&](const auto& piece) {
    const auto& [out, in] = piece;
    context.launch({"arange", "tril_triu"}, grid_of_items(out.elements(), 0),
                   kernels::TrilTriuParams{.out = make_operand(out),
                                           .in = make_operand(in, out.extent),
                                           .columns = Divisor::of(out.extent[0]),
                                           .rows = Divisor::of(out.extent[1]),
                                           .count = static_cast<uint32_t>(out.elements()),
                                           .lowest = op.lowest,
                                           .highest = op.highest,
                                           .outside = op.outside});
  });
}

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
      {"arange", "add_expert_bias"}, grid_of_items(op.out.elements(), 0),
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
