// The fused LSTM and GRU cells: what a step does after its two GEMMs. Tensors are contiguous and of
// one real type. States are [size, batches], and gates [size * count, batches].
#pragma once

#include "ops/core/operation.hpp"

namespace oldflame::ops {

enum class Cell {
  kLstm,  // four gates: input, forget, candidate, output. It saves four values for each state
  kGru,   // three: reset, update, candidate, with the reset after the product. It saves five
};

struct RnnCell {
  Cell cell = Cell::kLstm;
  Tensor hidden;                 // output
  std::optional<Tensor> memory;  // output of an LSTM
  std::optional<Tensor> saved;   // output, for the gradient
  Tensor input_gates, hidden_gates;
  Tensor previous;                                // an LSTM's memory, or a GRU's hidden state
  std::optional<Tensor> input_bias, hidden_bias;  // [size * count]
};

Refusal refusal(const RnnCell& op);
void run(Context& context, const RnnCell& op);

struct RnnCellBackward {
  Cell cell = Cell::kLstm;
  // Outputs. An LSTM's two sets of gates have the same gradient, so it has only the first.
  Tensor input_gates_gradient;
  std::optional<Tensor> hidden_gates_gradient;
  Tensor previous_gradient;
  std::optional<Tensor> hidden_gradient, memory_gradient;  // zeros if absent
  Tensor saved;
  std::optional<Tensor> previous, memory;  // of an LSTM
};

Refusal refusal(const RnnCellBackward& op);
void run(Context& context, const RnnCellBackward& op);

}  // namespace oldflame::ops
