#include "ops/softmax/masked_softmax.hpp"

#include "kernels/softmax/masked_softmax.hpp"
#include "ops/softmax/score_bias.hpp"

namespace oldflame::ops {

Refusal refusal(const MaskedSoftmax& op) {
  if (auto no = refuse_unless_float_rows("input", op.in)) return no;
  if (auto no = refuse_unless_float_rows("output", op.out)) return no;
  if (op.out.extent != op.in.extent) return refuse("output", op.out, "have the input's shape");
  if (auto no = refuse_bias(op.bias, op.in.extent)) return no;
  return refuse_if_too_many(std::max(op.in.rows(), op.in.extent[0]));
}

void run(Context& context, const MaskedSoftmax& op) {
  require("softmax", refusal(op));
  if (op.in.elements() == 0) return;
  const Extents& shape = op.in.extent;
  const ScoreBias& bias = op.bias;
  context.launch(
      {"masked_softmax", "masked_softmax"}, grid_of_rows(op.in.rows(), shape[0]),
      kernels::MaskedSoftmaxParams{
          .out = make_operand(op.out, shape, 1),
          .in = make_operand(op.in, shape, 1),
          .mask = bias.mask ? make_operand(bias.mask->slice(1, 0, shape[1]), shape, 1) : Operand(),
          .sinks = bias.sinks ? bias.sinks->data : 0,
          .queries = Divisor::of(shape[1]),
          .heads = Divisor::of(shape[2]),
          .length = static_cast<uint32_t>(shape[0]),
          .scale = bias.scale,
          .slopes = slopes_of(bias, shape[2])});
}

}  // namespace oldflame::ops
