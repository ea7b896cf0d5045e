// Parameters of the CTC loss.
#pragma once

#include "../common/lines.hpp"

namespace oldflame::kernels {

inline constexpr int kCtcThreads = 256;

struct CtcLossParams {
  Address scores, labels, lengths, losses;
  // The logarithm of the probability of all paths up to each state in each frame, and from it on.
  Address log_alpha, log_beta;
  Address gradient, loss_gradients;
  Divisor batches;
  uint32_t classes, frames, most_labels, blank;
  bool backwards, zero_infinite;
};

}  // namespace oldflame::kernels
