// Concatenation, stacking and flips, as batched copies of every plain type. Strides may be
// negative.
#pragma once

#include <vector>

#include "ops/core/operation.hpp"

namespace oldflame::ops {

// The two sides of a piece have one type and shape, and do not overlap.
struct BatchedCopy {
  struct Piece {
    Tensor out, in;
  };
  std::vector<Piece> pieces;
};

Refusal refusal(const BatchedCopy& op);
void run(Context& context, const BatchedCopy& op);

// The pieces that join the inputs along an axis of `out`.
BatchedCopy concatenation(const Tensor& out, const std::vector<Tensor>& inputs, int axis);

// The same elements, last first along the axis.
Tensor reversed(Tensor tensor, int axis);

}  // namespace oldflame::ops
