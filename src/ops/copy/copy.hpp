// Strided copies, casts, and conversions to and from the quantised types.
#pragma once

#include "ops/core/operation.hpp"

namespace oldflame::ops {

// Copies in element order between tensors of any strides and equally many elements. It copies every
// type to itself, converts among the plain types as Pointwise does, dequantises to F32, F16, BF16
// and I32, and quantises F32 to the types of a KV cache. Plain tensors of one shape may have any
// size.
struct Copy {
  Tensor out;
  Tensor in;
};

Refusal refusal(const Copy& op);
void run(Context& context, const Copy& op);

}  // namespace oldflame::ops
