// nonzero, for every plain type.
#pragma once

#include "ops/core/operation.hpp"

namespace oldflame::ops {

// The coordinates of the nonzero elements of some tensor, in order. `counts` is its running count
// of them, in contiguous I32 of its shape: a Scan of kCountNonzero over it, flattened. The output
// is I64 [axes, found], with the slowest axis first; elements beyond its room are dropped.
struct Nonzero {
  Tensor out;
  Tensor counts;
};

Refusal refusal(const Nonzero& op);
void run(Context& context, const Nonzero& op);

}  // namespace oldflame::ops
