// Layer norm and RMS norm that keep their statistics, and their backward pass. All tensors of an
// operator are F64, or each is any of F32, F16 and BF16. Parameters and statistics are contiguous,
// of any shape.
#pragma once

#include "ops/core/operation.hpp"

namespace oldflame::ops {

// Layer or RMS norm of each row of [length, rows], then weight * x + bias along the row.
struct LayerNorm {
  Tensor out;
  Tensor in;
  std::optional<Tensor> weight, bias;
  double epsilon = 0;
  bool centre = true;  // false for RMS norm
  // Outputs, one for each row.
  std::optional<Tensor> mean, inverse_deviation;
};

Refusal refusal(const LayerNorm& op);
void run(Context& context, const LayerNorm& op);

// `in`, `out_gradient` and `in_gradient` are contiguous.
struct LayerNormBackward {
  std::optional<Tensor> in_gradient, weight_gradient, bias_gradient;
  Tensor out_gradient;
  Tensor in;
  std::optional<Tensor> weight;
  std::optional<Tensor> mean;  // absent for RMS norm
  Tensor inverse_deviation;
};

Refusal refusal(const LayerNormBackward& op);
void run(Context& context, const LayerNormBackward& op);

}  // namespace oldflame::ops
