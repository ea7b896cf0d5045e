#include "ops/norm/rms_norm.hpp"

#include "kernels/norm/rms_norm.hpp"
#include "ops/core/launching.hpp"

namespace oldflame::ops {
namespace {

Refusal refuse_factor(std::string_view role, const std::optional<Tensor>& factor,
                      const Tensor& in) {
  if (!factor) return {};
  if (factor->extent[0] != in.extent[0] || !repeats_to(*factor, in.extent, 1)) {
    return refuse(role, *factor, "have whole rows that repeat to fill " + describe(in));
  }
  return refuse_unless_float_rows(role, *factor);
}

bool takes_vectors(const Norm& op) {
  return has_vector_rows(op.in) && has_vector_rows(op.out) &&
         (!op.weight || has_vector_rows(*op.weight)) && (!op.bias || has_vector_rows(*op.bias));
}

}  // namespace

Refusal refusal(const Norm& op) {
  if (auto no = refuse_unless_float_rows("input", op.in)) return no;
  if (auto no = refuse_unless_float_rows("output", op.out)) return no;
  if (op.out.extent != op.in.extent) return refuse("output", op.out, "have the input's shape");
  if (auto no = refuse_factor("weight", op.weight, op.in)) return no;
  if (auto no = refuse_factor("bias", op.bias, op.in)) return no;
  return refuse_if_too_many(std::max(op.in.rows(), op.in.extent[0]));
}

void run(Context& context, const Norm& op) {
  require("norm", refusal(op));
  if (op.in.elements() == 0) return;
  const auto by_row = [&](const Tensor& tensor) { return make_operand(tensor, op.in.extent, 1); };
  context.launch({"rms_norm", takes_vectors(op) ? "norm_vectors" : "norm_elements"},
                 grid_of_rows(op.in.rows(), op.in.extent[0]),
                 kernels::NormParams{.out = by_row(op.out),
                                     .in = by_row(op.in),
                                     .weight = op.weight ? by_row(*op.weight) : Operand(),
                                     .bias = op.bias ? by_row(*op.bias) : Operand(),
                                     .length = static_cast<uint32_t>(op.in.extent[0]),
                                     .epsilon = op.epsilon,
                                     .centre = op.centre,
                                     .unit_length = op.unit_length});
}

}  // namespace oldflame::ops
