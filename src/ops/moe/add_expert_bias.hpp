// The biases of a mixture of experts (ggml's ADD_ID).
#pragma once

#include "ops/core/operation.hpp"

namespace oldflame::ops {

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
