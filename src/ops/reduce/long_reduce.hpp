// Reductions of more elements to a result than one launch can count.
#pragma once

#include <cmath>

#include "ops/reduce/reduce.hpp"

namespace oldflame::ops {

// All the outputs have its shape. Absent only if the reduction is refused.
inline const std::optional<Tensor>& first_output(const Reduce& op) {
  return op.out ? op.out : op.indices ? op.indices : op.mean;
}

inline bool picks_an_element(Reduction kind, double power) {
  return kind == Reduction::kMax || kind == Reduction::kMin ||
         (kind == Reduction::kNorm && std::isinf(power));
}

inline bool counts_elements(Reduction kind) {
  return kind == Reduction::kAll || kind == Reduction::kAny || kind == Reduction::kCountNonzero;
}

// Reduces each half of the slowest reduced axis, and joins the two results. `length` is the number
// of elements to a result.
void reduce_by_halves(Context& context, const Reduce& op, int64_t length);

}  // namespace oldflame::ops
