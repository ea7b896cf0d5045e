// Parameters of the LSTM and GRU cells.
#pragma once

#include "../common/lines.hpp"

namespace oldflame::kernels {

// In a gradient, the gates, `hidden` and the members that say so hold gradients.
struct RnnCellParams {
  Vector input_gates, hidden_gates, input_bias, hidden_bias;
  Vector hidden, memory, previous, saved;
  Vector memory_gradient, previous_gradient;
  Divisor size;
  uint32_t count;
  bool lstm;
};

}  // namespace oldflame::kernels
