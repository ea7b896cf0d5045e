// Parameters of softmax along any axis.
#pragma once

#include "../common/lines.hpp"

namespace oldflame::kernels {

struct SoftmaxLinesParams {
  LineWalk walk;
  Lines out, in;
  Lines gradient;  // of the softmax, which is then `in`
  bool logarithm, zero_masked;
};

}  // namespace oldflame::kernels
