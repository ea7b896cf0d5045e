#include "ops/softmax/softmax.hpp"

#include "kernels/softmax/softmax.hpp"
#include "ops/core/lines.hpp"
#include "ops/softmax/score_bias.hpp"

namespace oldflame::ops {
namespace {

bool changes_scores(const ScoreBias& bias) { return bias.scale != 1 || bias.mask || bias.sinks; }

}  // namespace

Refusal refusal(const Softmax& op) {
  if (op.axis < 0 || op.axis >= kMaxRank) return "the axis is out of range";
  if (changes_scores(op.bias)) {
    if (op.axis != 0) return "a scale, a mask and sinks apply only along axis 0";
    if (auto no = refuse_unless_float("input", op.in)) return no;
    if (auto no = refuse_bias(op.bias, op.in.extent)) return no;
  }
  return refuse_lines(op.in, op.axis, {{"input", op.in}, {"output", op.out}});
}

void run(Context& context, const Softmax& op) {
  require("softmax", refusal(op));
  if (op.in.elements() == 0) return;
  const ScoreBias& bias = op.bias;
  const LinePlan plan(op.in, op.axis,
                      is_in_fours(op.in, op.axis) && is_in_fours(op.out, op.axis) &&
                          (!bias.mask || is_in_fours(*bias.mask)));
  const kernels::SoftmaxParams p = {.walk = plan.walk,
                                    .out = plan.lines_of(op.out),
                                    .in = plan.lines_of(op.in),
                                    .logarithm = op.logarithm,
                                    .zero_masked = op.zero_masked};
  if (!changes_scores(bias)) return plan.launch(context, KERNEL_FORMS("softmax", "softmax"), p);

  const Extents& shape = op.in.extent;
  kernels::MaskedSoftmaxParams masked = {p};
  if (bias.mask) masked.mask = make_operand(bias.mask->slice(1, 0, shape[1]), shape, 1);
  if (bias.sinks) masked.sinks = bias.sinks->data;
  masked.queries = Divisor::of(shape[1]);
  masked.heads = Divisor::of(shape[2]);
  masked.scale = bias.scale;
  masked.slopes = slopes_of(bias, shape[2]);
  plan.launch(context, KERNEL_FORMS("softmax", "masked_softmax"), masked);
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
              kernels::SoftmaxParams{.walk = plan.walk,
                                     .out = plan.lines_of(op.in_gradient),
                                     .in = plan.lines_of(op.out),
                                     .gradient = plan.lines_of(op.out_gradient),
                                     .logarithm = op.logarithm});
}

}  // namespace oldflame::ops
