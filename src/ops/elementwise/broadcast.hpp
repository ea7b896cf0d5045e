// Broadcasting, and merging axes so that an elementwise job is cheapest to index.
#pragma once

#include <span>

#include "ops/core/operation.hpp"

namespace oldflame::ops {

// Refuses a quantised tensor, and one whose extents are neither those of `out` nor 1.
Refusal refuse_unless_it_fills(const Tensor& tensor, const Tensor& out);

// With stride 0 along each axis that it had only one index of.
Tensor broadcast(Tensor tensor, const Extents& shape);

// For tensors of one shape. Drops axes of extent 1, orders the others as the first tensor has them
// in memory, and merges those that follow each other in all the tensors.
void simplify(std::span<Tensor> tensors);

}  // namespace oldflame::ops
