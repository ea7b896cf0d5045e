// The negative log likelihood (NLL) loss and its backward pass. Real tensors are all F64, or each
// any of F32, F16 and BF16.
#pragma once

#include "ops/core/operation.hpp"

namespace oldflame::ops {

enum class LossReduction { kNone, kMean, kSum };

// A target outside the classes counts as ignored; a host that must report one checks first.
struct Targets {
  Tensor classes;                // any integer type, [places, batches]
  std::optional<Tensor> weight;  // contiguous, one for each class
  std::optional<int64_t> ignored;
  LossReduction reduction = LossReduction::kMean;  // the mean divides by the targets' total weight
};

// The negative log likelihood: -weight[target] * in[place, target, batch].
struct NllLoss {
  Tensor out;  // [places, batches], or one element if reduced
  Tensor in;   // [places, classes, batches]
  Targets targets;
  std::optional<Tensor> total_weight;  // an output of one element; 0 if not reduced
};

Refusal refusal(const NllLoss& op);
void run(Context& context, const NllLoss& op);

struct NllLossBackward {
  Tensor in_gradient;  // contiguous
  Tensor out_gradient;
  Targets targets;
  Tensor total_weight;
};

Refusal refusal(const NllLossBackward& op);
void run(Context& context, const NllLossBackward& op);

}  // namespace oldflame::ops
