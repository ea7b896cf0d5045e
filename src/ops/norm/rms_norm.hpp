// RMS norm, layer norm and L2 norm for inference, which can be fused with a GEMV or RoPE.
#pragma once

#include "ops/core/operation.hpp"

namespace oldflame::ops {

// Normalises each F32 row, then multiplies by `weight` and adds `bias`. Those two are F32 with
// whole rows, and repeat along the other axes.
struct Norm {
  Tensor out;
  Tensor in;
  float epsilon = 0;
  bool centre = false;  // subtract the mean: layer norm, where false is RMS norm
  std::optional<Tensor> weight;
  std::optional<Tensor> bias;
  // Divide by the row's Euclidean length, or by `epsilon` if that is greater.
  bool unit_length = false;
};

Refusal refusal(const Norm& op);
void run(Context& context, const Norm& op);

}  // namespace oldflame::ops
