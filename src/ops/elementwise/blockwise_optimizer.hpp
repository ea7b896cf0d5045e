// A step of one of the optimisers of bitsandbytes, with states of 32 or 8 bits.
#pragma once

#include <vector>

#include "ops/core/operation.hpp"

namespace oldflame::ops {

// Every tensor is contiguous.
struct BlockwiseOptimizer {
  // Adam, AdEMAMix and Lion shrink the parameter by the weight decay. The others add it to the
  // gradient.
  enum Kind { kMomentum, kLion, kRmsProp, kAdagrad, kAdam, kAdemamix };

  struct State {
    Tensor values;                      // F32, or U8 with the other two
    std::optional<Tensor> scales = {};  // F32, one for each 256 values
    std::optional<Tensor> levels = {};  // 256 ascending F32
  };

  Kind kind;
  Tensor parameter, gradient;  // floats
  // Adam's second is the mean square, and AdEMAMix's third is its slow momentum.
  std::vector<State> states;
  int64_t step;  // from 1
  double rate;
  std::array<double, 3> betas = {};
  double alpha = 0;
  double epsilon = 0;
  double weight_decay = 0;
  double gradient_scale = 1;
};

constexpr size_t states_of(BlockwiseOptimizer::Kind kind) {
  return kind == BlockwiseOptimizer::kAdemamix ? 3 : kind == BlockwiseOptimizer::kAdam ? 2 : 1;
}

Refusal refusal(const BlockwiseOptimizer& op);
void run(Context& context, const BlockwiseOptimizer& op);

}  // namespace oldflame::ops
