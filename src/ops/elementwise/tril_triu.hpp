// tril, triu and other bands of F32, F16 and BF16 matrices with any strides.
#pragma once

#include <limits>

#include "ops/core/operation.hpp"

namespace oldflame::ops {

// Keeps the elements of each matrix whose column less row is from `lowest` to `highest`, and sets
// the others to `outside`. The input repeats to fill the output, so one row can make a diagonal.
struct TrilTriu {
  Tensor out;
  Tensor in;
  int lowest = std::numeric_limits<int>::min();
  int highest = std::numeric_limits<int>::max();
  float outside = 0;
};

Refusal refusal(const TrilTriu& op);
void run(Context& context, const TrilTriu& op);

}  // namespace oldflame::ops
