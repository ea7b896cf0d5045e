// Parameters of softmax along any axis.
#pragma once

#include "../common/lines.hpp"
#include "alibi.hpp"

namespace oldflame::kernels {

struct SoftmaxParams {
  LineWalk walk;
  Lines out, in;
  Lines gradient;  // of the softmax, which is then `in`
  bool logarithm, zero_masked;
};

// For attention scores, whose lines are rows.
struct MaskedSoftmaxParams : SoftmaxParams {
  Operand mask;  // by row
  Address sinks;
  Divisor queries, heads;
  float scale;
  Slopes slopes;
};

}  // namespace oldflame::kernels
