#include "ops/gemm/gemm.hpp"

#include <fmt/format.h>

#include <cmath>

#include "ops/core/launching.hpp"
#include "ops/gemm/implicit_gemm.hpp"

namespace oldflame::ops {

Refusal refusal(const Gemm& op) {
  using namespace gemm;
  if (auto why = refuse_operands(op.out, op.a, op.b, op.addend, op.residual, op.activation)) {
    return why;
  }
  if (op.a.extent[0] != op.b.extent[1] || op.a.extent[1] != op.out.extent[1] ||
      op.b.extent[0] != op.out.extent[0]) {
    return fmt::format("{} times {} does not give {}", describe(op.a), describe(op.b),
                       describe(op.out));
  }
  for (Tensor operand : {op.a, op.b}) {
    operand.extent[0] = operand.extent[1] = 1;
    if (auto why = refuse_unless_broadcasts("batches of an operand", operand, op.out)) return why;
  }
  if (auto why = refuse_unless_broadcasts("addend", op.addend, op.out)) return why;
  if (auto why = refuse_unless_broadcasts("residual", op.residual, op.out)) return why;
  const auto is_whole = [](double x) { return x == std::trunc(x) && std::abs(x) <= 0x1p53; };
  if (!is_real(op.a.type) && !(is_whole(op.alpha) && is_whole(op.beta))) {
    return "for integers, alpha and beta must be whole numbers up to 2^53";
  }
  return refuse_if_too_many(op.a.extent[0]);
}

void run(Context& context, const Gemm& op) {
  using namespace gemm;
  require("GEMM", refusal(op));
  const std::optional<Tensor> addend = op.beta != 0 ? op.addend : std::nullopt;
  const auto digit = [&](int axis, int64_t left, int64_t right) {
    return Digit{
        op.out.extent[axis],
        {left, right, op.out.stride[axis], stride_of(addend, axis), stride_of(op.residual, axis)}};
  };
  ImplicitGemm c{.rows = {digit(1, op.a.stride[1], 0)},
                 .columns = {digit(0, 0, op.b.stride[0])},
                 .depth = {{op.a.extent[0], {op.a.stride[0], op.b.stride[1]}}},
                 .alpha = op.alpha,
                 .beta = addend ? op.beta : 0,
                 .activation = op.activation,
                 .method = op.method};
  for (int axis = 2; axis < op.out.rank(); ++axis) {
    c.batches.push_back(digit(axis, stride_of(op.a, axis), stride_of(op.b, axis)));
  }
  c.set(kLeft, op.a);
  c.set(kRight, op.b);
  c.set(kResult, op.out);
  if (addend) c.set(kAddend, *addend);
  if (op.residual) c.set(kResidual, *op.residual);
  run_implicit_gemm(context, std::move(c));
}

}  // namespace oldflame::ops
