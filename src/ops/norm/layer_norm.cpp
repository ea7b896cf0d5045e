#include "kernels/norm/layer_norm.hpp"
#include "ops/core/lines.hpp"
#include "ops/norm/weight_gradients.hpp"

namespace oldflame::ops {

Refusal refusal(const LayerNorm& op) {
  if (auto no = refuse_lines(op.in, 0, {{"input", op.in}, {"output", op.out}})) return no;
  if (auto no =
          refuse_vectors(op.in, op.in.extent[0], {{"weight", op.weight}, {"bias", op.bias}})) {
    return no;
  }
  return refuse_vectors(op.in, op.in.rows(),
                        {{"mean", op.mean}, {"inverse deviation", op.inverse_deviation}});
}

void run(Context& context, const LayerNorm& op) {
  require("layer or RMS norm", refusal(op));
  if (op.in.elements() == 0) return;
  const LinePlan plan(
      op.in, 0,
      is_in_fours(op.in) && is_in_fours(op.out) && is_in_fours(op.weight) && is_in_fours(op.bias));
  plan.launch(context, KERNEL_FORMS("layer_norm", "layer_norm"),
              kernels::LayerNormParams{.walk = plan.walk,
                                       .out = plan.lines_of(op.out),
                                       .in = plan.lines_of(op.in),
                                       .weight = vector_of(op.weight),
                                       .bias = vector_of(op.bias),
                                       .mean = vector_of(op.mean),
                                       .inverse_deviation = vector_of(op.inverse_deviation),
                                       .epsilon = op.epsilon,
                                       .per_element = 1.0 / op.in.extent[0],
                                       .centre = op.centre});
}

Refusal refusal(const LayerNormBackward& op) {
  const NamedTensors large = {{"input", op.in},
                              {"output's gradient", op.out_gradient},
                              {"input's gradient", op.in_gradient}};
  if (auto no = refuse_lines(op.in, 0, large)) return no;
  for (const auto& [name, tensor] : large) {
    if (tensor != nullptr && tensor->elements() > 0 && !tensor->is_contiguous()) {
      return refuse(name, *tensor, "be contiguous");
    }
  }
  if (auto no = refuse_vectors(op.in, op.in.extent[0],
                               {{"weight", op.weight},
                                {"weight's gradient", op.weight_gradient},
                                {"bias's gradient", op.bias_gradient}})) {
    return no;
  }
  return refuse_vectors(op.in, op.in.rows(),
                        {{"mean", op.mean}, {"inverse deviation", op.inverse_deviation}});
}

void run(Context& context, const LayerNormBackward& op) {
  require("layer or RMS norm backward", refusal(op));
  // This comes first, as the input's gradient may take the place of the output's.
  if (op.weight_gradient || op.bias_gradient) sum_row_gradients(context, op);
  if (!op.in_gradient || op.in.elements() == 0) return;
  const LinePlan plan(op.in, 0,
                      is_in_fours(op.in) && is_in_fours(op.out_gradient) &&
                          is_in_fours(op.in_gradient) && is_in_fours(op.weight));
  plan.launch(context, KERNEL_FORMS("layer_norm", "layer_norm_backward"),
              kernels::LayerNormParams{.walk = plan.walk,
                                       .out = plan.lines_of(*op.in_gradient),
                                       .in = plan.lines_of(op.in),
                                       .gradient = plan.lines_of(op.out_gradient),
                                       .weight = vector_of(op.weight),
                                       .mean = vector_of(op.mean),
                                       .inverse_deviation = vector_of(op.inverse_deviation),
                                       .per_element = 1.0 / op.in.extent[0],
                                       .centre = op.mean.has_value()});
}

}  // namespace oldflame::ops
