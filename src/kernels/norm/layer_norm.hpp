// Parameters of layer norm and RMS norm with a backward pass.
#pragma once

#include "../common/lines.hpp"

namespace oldflame::kernels {

struct LayerNormParams {
  LineWalk walk;
  Lines out, in, gradient;
  Vector weight, bias, mean, inverse_deviation;
  double epsilon, per_element;
  bool centre;
};

}  // namespace oldflame::kernels
