// Softmax and log softmax along any axis of F32, F16, BF16 or F64 tensors of any strides. The first
// three may mix.
#pragma once

#include "ops/core/operation.hpp"

namespace oldflame::ops {

struct SoftmaxAlong {
  Tensor out;
  Tensor in;
  int axis = 0;
  bool logarithm = false;
  bool zero_masked = false;  // a line that is all minus infinity gives zeros, and not NaN
};

Refusal refusal(const SoftmaxAlong& op);
void run(Context& context, const SoftmaxAlong& op);

struct SoftmaxBackward {
  Tensor in_gradient;
  Tensor out_gradient;
  Tensor out;
  int axis = 0;
  bool logarithm = false;
};

Refusal refusal(const SoftmaxBackward& op);
void run(Context& context, const SoftmaxBackward& op);

}  // namespace oldflame::ops
