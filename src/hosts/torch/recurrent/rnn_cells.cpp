// The steps from which PyTorch makes LSTM, GRU and their cells.
#include "ops/recurrent/lstm_gru_cell.hpp"

#include "torch/layers.hpp"

namespace oldflame::pytorch::layers {
namespace {

Tensor empty_gates(const Tensor& state, int64_t count) {
  return at::empty({state.size(0), count * state.size(1)}, state.options());
}

// The hidden state, an LSTM's memory, and what the gradient needs.
Triple step_cell(ops::Cell cell, const Tensor& input_gates, const Tensor& hidden_gates,
                 const Tensor& state, const Optional& input_bias, const Optional& hidden_bias) {
  const bool lstm = cell == ops::Cell::kLstm;
  TORCH_CHECK(
      state.dim() == 2 && input_gates.sizes() == hidden_gates.sizes() &&
          input_gates.sizes() == IntArrayRef({state.size(0), (lstm ? 4 : 3) * state.size(1)}),
      "gates of ", input_gates.sizes(), " and ", hidden_gates.sizes(),
      " do not go with a state of ", state.sizes());
  const std::array in = {dense(input_gates), dense(hidden_gates), dense(state), dense(input_bias),
                         dense(hidden_bias)};
  const Tensor hidden = empty_gates(state, 1);
  const Tensor memory = lstm ? empty_gates(state, 1) : Tensor();
  const Tensor saved = empty_gates(state, lstm ? 4 : 5);
  run_or_raise(ops::RnnCell{cell, view_of(hidden), view_if_given(memory), view_of(saved),
                            view_of(in[0]), view_of(in[1]), view_of(in[2]), view_if_given(in[3]),
                            view_if_given(in[4])});
  return {hidden, memory, saved};
}

Triple lstm_backward(const Optional& of_hidden, const Optional& of_memory, const Tensor& previous,
                     const Tensor& memory, const Tensor& saved, bool has_bias) {
  if (!is_given(of_hidden) && !is_given(of_memory)) return {};
  const std::array in = {dense(of_hidden), dense(of_memory), dense(saved), dense(previous),
                         dense(memory)};
  const Tensor of_gates = empty_gates(previous, 4);
  const Tensor of_previous = empty_gates(previous, 1);
  run_or_raise(ops::RnnCellBackward{ops::Cell::kLstm,
                                    view_of(of_gates),
                                    {},
                                    view_of(of_previous),
                                    view_if_given(in[0]),
                                    view_if_given(in[1]),
                                    view_of(in[2]),
                                    view_of(in[3]),
                                    view_of(in[4])});
  return {of_gates, of_previous, has_bias ? of_gates.sum(0) : Tensor()};
}

auto gru_backward(const Tensor& of_hidden, const Tensor& saved, bool has_bias) {
  const std::array in = {dense(of_hidden), dense(saved)};
  const Tensor of_input_gates = empty_gates(of_hidden, 3);
  const Tensor of_hidden_gates = empty_gates(of_hidden, 3);
  const Tensor of_previous = empty_gates(of_hidden, 1);
  run_or_raise(ops::RnnCellBackward{ops::Cell::kGru,
                                    view_of(of_input_gates),
                                    view_of(of_hidden_gates),
                                    view_of(of_previous),
                                    view_of(in[0]),
                                    {},
                                    view_of(in[1])});
  return std::tuple(of_input_gates, of_hidden_gates, of_previous,
                    has_bias ? of_input_gates.sum(0) : Tensor(),
                    has_bias ? of_hidden_gates.sum(0) : Tensor());
}

OLDFLAME_REGISTER(rnn_cells) {
  native("aten::_thnn_fused_lstm_cell", [](const Tensor& input_gates, const Tensor& hidden_gates,
                                           const Tensor& memory, const Optional& input_bias,
                                           const Optional& hidden_bias) {
    return step_cell(ops::Cell::kLstm, input_gates, hidden_gates, memory, input_bias, hidden_bias);
  });
  native("aten::_thnn_fused_gru_cell", [](const Tensor& input_gates, const Tensor& hidden_gates,
                                          const Tensor& state, const Optional& input_bias,
                                          const Optional& hidden_bias) {
    const auto [hidden, none, saved] =
        step_cell(ops::Cell::kGru, input_gates, hidden_gates, state, input_bias, hidden_bias);
    return Pair(hidden, saved);
  });
  native("aten::_thnn_fused_lstm_cell_backward_impl", lstm_backward);
  native("aten::_thnn_fused_gru_cell_backward", gru_backward);
}

}  // namespace
}  // namespace oldflame::pytorch::layers
