#include "ops/softmax/softmax.hpp"

#include "kernels/softmax/softmax.hpp"
#include "ops/core/lines.hpp"

namespace oldflame::ops {

Refusal refusal(const SoftmaxAlong& op) {
  if (op.axis < 0 || op.axis >= kMaxRank) return "the axis is out of range";
  return refuse_lines(op.in, op.axis, {{"input", op.in}, {"output", op.out}});
}

void run(Context& context, const SoftmaxAlong& op) {
  require("softmax", refusal(op));
  if (op.in.elements() == 0) return;
  const LinePlan plan(op.in, op.axis, is_in_fours(op.in, op.axis) && is_in_fours(op.out, op.axis));
  plan.launch(context, KERNEL_FORMS("softmax", "softmax"),
              kernels::SoftmaxLinesParams{.walk = plan.walk,
                                          .out = plan.lines_of(op.out),
                                          .in = plan.lines_of(op.in),
                                          .logarithm = op.logarithm,
                                          .zero_masked = op.zero_masked});
}

Refusal refusal(const SoftmaxBackward& op) {
  if (op.axis < 0 || op.axis >= kMaxRank) return "the axis is out of range";
  return refuse_lines(op.out, op.axis,
                      {{"output", op.out},
                       {"output's gradient", op.out_gradient},
                       {"input's gradient", op.in_gradient}});
}

void run(Context& context, const SoftmaxBackward& op) {
  require("softmax backward", refusal(op));
  if (op.out.elements() == 0) return;
  const LinePlan plan(op.out, op.axis,
                      is_in_fours(op.out, op.axis) && is_in_fours(op.out_gradient, op.axis) &&
                          is_in_fours(op.in_gradient, op.axis));
  plan.launch(context, KERNEL_FORMS("softmax", "softmax_backward"),
              kernels::SoftmaxLinesParams{.walk = plan.walk,
                                          .out = plan.lines_of(op.in_gradient),
                                          .in = plan.lines_of(op.out),
                                          .gradient = plan.lines_of(op.out_gradient),
                                          .logarithm = op.logarithm});
}

}  // namespace oldflame::ops
