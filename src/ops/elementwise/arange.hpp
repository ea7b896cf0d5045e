// Operators that choose each element by its coordinates. They take F32, F16 and BF16 tensors of any
// strides, unless they say otherwise.
#pragma once

#include <limits>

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

// out[:, i, j] = in[:, i, j] + table[:, indices[i, j]], as for the biases of chosen experts. All
// are F32 with contiguous rows, but the indices I32. An index outside the table adds nothing.
struct AddExpertBias {
  Tensor out;
  Tensor in;
  Tensor table;
  Tensor indices;
};

Refusal refusal(const AddExpertBias& op);
void run(Context& context, const AddExpertBias& op);

}  // namespace oldflame::ops
