// arange, for F32, F16 and BF16 tensors of any strides.
#pragma once

#include "ops/core/operation.hpp"

namespace oldflame::ops {

// Element i, counted through all axes, becomes first + i * step.
struct Arange {
  Tensor out;
  float first = 0;
  float step = 0;
};

Refusal refusal(const Arange& op);
void run(Context& context, const Arange& op);

}  // namespace oldflame::ops
