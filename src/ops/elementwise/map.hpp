// Unary, binary and gated functions, as ggml has them.
#pragma once

#include "kernels/elementwise/map_functions.hpp"
#include "ops/core/operation.hpp"

namespace oldflame::ops {

using kernels::Binary;
using kernels::Unary;

// out = binary(unary(a), b), in FP32, on F32, F16 and BF16 tensors of any strides. A gated
// activation is a unary function with kMul. Each extent of an input divides the output's, and the
// input repeats along that axis.
struct Map {
  Tensor out;
  Tensor a;
  std::optional<Tensor> b;  // given exactly when `binary` is not kNone
  Unary unary = Unary::kIdentity;
  Binary binary = Binary::kNone;
  float alpha = 0;
  float beta = 0;
};

Refusal refusal(const Map& op);
void run(Context& context, const Map& op);

}  // namespace oldflame::ops
