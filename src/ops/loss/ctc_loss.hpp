// The connectionist temporal classification (CTC) loss: the negative logarithm of the probability
// that a sequence of frames spells its labels, once repeats and then blanks are dropped. All
// tensors are contiguous, and the real ones are all F32 or all F64.
#pragma once

#include "ops/core/operation.hpp"

namespace oldflame::ops {

// Labels and lengths that are out of range are clamped; a host that must report one checks first.
struct CtcLoss {
  Tensor losses;     // output, [batches]
  Tensor log_alpha;  // output for the gradient, [2 * most labels + 1, frames, batches]
  Tensor scores;     // logarithms of probabilities, [classes, batches, frames]
  Tensor labels;     // I32 [most labels, batches]
  Tensor lengths;    // I32 [2, batches]: the frames and the labels of each
  int64_t blank = 0;
};

Refusal refusal(const CtcLoss& op);
void run(Context& context, const CtcLoss& op);

// As in PyTorch, it is the gradient of what a log softmax made the scores from.
struct CtcLossBackward {
  Tensor gradient;             // shaped as the scores
  Tensor loss_gradients;       // [batches]
  CtcLoss loss;                // after it has run
  Tensor workspace;            // as its log_alpha
  bool zero_infinite = false;  // an impossible sequence gets zeros, and not NaN
};

Refusal refusal(const CtcLossBackward& op);
void run(Context& context, const CtcLossBackward& op);

}  // namespace oldflame::ops
