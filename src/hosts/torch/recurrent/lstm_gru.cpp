// nn.LSTM and nn.GRU on padded sequences. PyTorch's own loop multiplies the input at each step;
// this one does it for all steps in one GEMM, and so does the gradient that autograd derives
// from it.
#include "torch/layers.hpp"

namespace oldflame::pytorch::layers {
namespace {

// One direction of one layer. `weights` are those of the input and of the hidden state, then
// perhaps their biases, then perhaps a projection. A GRU's `memory` is undefined.
Tensor sweep_steps(const Tensor& input, at::TensorList weights, bool backwards, Tensor& hidden,
                   Tensor& memory) {
  const bool lstm = memory.defined();
  Tensor input_bias, hidden_bias;
  if (weights.size() >= 4) {
    input_bias = lstm ? weights[2] + weights[3] : weights[2];
    if (!lstm) hidden_bias = weights[3];
  }
  std::vector<Tensor> steps = at::linear(input, weights[0], input_bias).unbind(0);
  TORCH_CHECK(!steps.empty(), "Expected sequence length to be larger than 0 in RNN");
  for (size_t i = 0; i < steps.size(); ++i) {
    Tensor& step = steps[backwards ? steps.size() - 1 - i : i];
    const Tensor gates = at::linear(hidden, weights[1], hidden_bias);
    if (lstm) {
      std::tie(hidden, memory, std::ignore) = at::_thnn_fused_lstm_cell(step, gates, memory);
      if (weights.size() % 2 != 0) hidden = at::linear(hidden, weights.back());
    } else {
      hidden = std::get<0>(at::_thnn_fused_gru_cell(step, gates, hidden));
    }
    step = hidden;
  }
  return at::stack(steps);
}

Triple recur(const Tensor& input, at::TensorList states, at::TensorList weights, bool biased,
             int64_t depth, double dropout, bool training, bool both_ways, bool batch_first) {
  const bool lstm = states.size() == 2;
  const int64_t ways = both_ways ? 2 : 1;
  std::vector<Tensor> hidden = states[0].unbind(0);
  std::vector<Tensor> memory = lstm ? states[1].unbind(0) : std::vector<Tensor>(hidden.size());
  const bool projected = lstm && states[0].size(2) != states[1].size(2);
  const size_t each = (biased ? 4 : 2) + (projected ? 1 : 0);
  TORCH_CHECK(input.dim() == 3 && depth > 0 && std::ssize(hidden) == depth * ways &&
                  memory.size() == hidden.size() && weights.size() == each * hidden.size(),
              "an RNN of ", depth, " layers in ", ways, " directions cannot take an input of ",
              input.sizes(), ", a state of ", states[0].sizes(), " and ", weights.size(),
              " weights");
  Tensor x = batch_first ? input.transpose(0, 1) : input;
  for (int64_t layer = 0; layer < depth; ++layer) {
    x = layer > 0 ? at::dropout(x, dropout, training) : x.contiguous();
    std::vector<Tensor> parts;
    for (int64_t n = layer * ways; n < (layer + 1) * ways; ++n) {
      parts.push_back(
          sweep_steps(x, weights.slice(n * each, each), n % ways != 0, hidden[n], memory[n]));
    }
    x = both_ways ? at::cat(parts, 2) : parts[0];
  }
  return {batch_first ? x.transpose(0, 1) : x, at::stack(hidden),
          lstm ? at::stack(memory) : Tensor()};
}

Triple whole_lstm(const Tensor& input, at::TensorList states, at::TensorList weights, bool biased,
                  int64_t depth, double dropout, bool training, bool both_ways, bool batch_first) {
  TORCH_CHECK(states.size() == 2, "lstm expects two hidden states");
  return recur(input, states, weights, biased, depth, dropout, training, both_ways, batch_first);
}

Pair whole_gru(const Tensor& input, const Tensor& state, at::TensorList weights, bool biased,
               int64_t depth, double dropout, bool training, bool both_ways, bool batch_first) {
  const auto [out, hidden, none] =
      recur(input, state, weights, biased, depth, dropout, training, both_ways, batch_first);
  return {out, hidden};
}

OLDFLAME_REGISTER(lstm_and_gru) {
  for (const auto key : {c10::DispatchKey::AutogradPrivateUse1, c10::DispatchKey::PrivateUse1}) {
    library_for("aten", key).impl("lstm.input", whole_lstm).impl("gru.input", whole_gru);
  }
}

}  // namespace
}  // namespace oldflame::pytorch::layers
