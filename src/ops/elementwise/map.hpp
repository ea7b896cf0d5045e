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

// Copies in element order between tensors of any strides and equally many elements. It copies every
// type to itself, converts among the plain types as Pointwise does, dequantises to F32, F16, BF16
// and I32, and quantises F32 to Q4_0, Q5_0 and Q8_0. Plain tensors of one shape may have any size.
struct Copy {
  Tensor out;
  Tensor in;
};

Refusal refusal(const Copy& op);
void run(Context& context, const Copy& op);

}  // namespace oldflame::ops
