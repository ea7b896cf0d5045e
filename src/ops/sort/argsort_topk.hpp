// Argsort and top-k of the rows of F32, F16 and BF16 tensors with any strides.
#pragma once

#include "ops/core/operation.hpp"

namespace oldflame::ops {

// The I32 indices that sort each row. Equal elements keep their order, and NaN comes last. An
// output with shorter rows gets only the first indices. It may not overlap the input. Rows of
// more than 8192 may have 2^20 elements in all, which scratch memory can sort.
struct Argsort {
  Tensor out;
  Tensor in;
  bool descending = false;
};

Refusal refusal(const Argsort& op);
void run(Context& context, const Argsort& op);

}  // namespace oldflame::ops
