// Parameters of the losses' kernels.
#pragma once

#include "../common/lines.hpp"

namespace oldflame::kernels {

inline constexpr int kLossThreads = 256;

struct NllLossParams {
  Operand targets, losses, scores;  // by target; of a gradient, the last two are gradients
  int64_t class_stride, classes, ignored;
  Vector weight, total_weight;
  Address partials, ticket;  // 16 bytes for each block
  uint32_t count, blocks;
  bool reduce, mean;
};

struct CtcLossParams {
  Address scores, labels, lengths, losses;
  // The logarithm of the chance of all paths up to each state in each frame, and from it on.
  Address log_alpha, log_beta;
  Address gradient, loss_gradients;
  Divisor batches;
  uint32_t classes, frames, most_labels, blank;
  bool backwards, zero_infinite;
};

}  // namespace oldflame::kernels
