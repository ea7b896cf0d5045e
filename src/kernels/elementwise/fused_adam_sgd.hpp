// Parameters of the fused optimiser step.
#pragma once

#include "foreach.hpp"

namespace oldflame::kernels {

enum class Optimiser : int32_t { kSgd, kAdam, kAdamW };

struct OptimiserSettings {
  Optimiser method = Optimiser::kSgd;
  double rate = 0;
  double weight_decay = 0;
  double momentum = 0;  // Adam's first beta
  double dampening = 0;
  double second_beta = 0;
  double epsilon = 0;
  bool nesterov = false;
  bool first_step = false;  // of SGD, whose momentum then holds nothing yet
  bool maximise = false;
  // F32 values on the card, or 0.
  Address rate_on_card = 0;
  Address gradient_scale = 0;  // gradients are divided by it, in place
  Address skip = 0;            // nothing changes if it is 1
};

// The tensors are the weights, the gradient, the momentum, the mean square and its maximum. For
// Adam, `extra` is the address of the F32 that counts the steps.
struct OptimiserParams {
  Optimiser method;
  float rate, weight_decay, epsilon;
  float momentum, gradient_share, second_beta, square_share;
  float log_momentum, log_second_beta;
  bool nesterov, first_step, maximise;
  Address rate_on_card, gradient_scale, skip;
  List list;
};

static_assert(sizeof(OptimiserParams) < 4000, "a launch has 4 KiB of parameters");

}  // namespace oldflame::kernels
