// A step of an LSTM and of a GRU.
#include "ops/recurrent/lstm_gru_cell.hpp"
#include "selftest/reference.hpp"

namespace oldflame::selftest {
namespace {

Dual logistic(Dual x) { return 1 / (1 + exp(0 - x)); }
Dual squash(Dual x) { return 2 * logistic(2 * x) - 1; }

void check_cell(Lab& lab, DType type, ops::Cell cell) {
  constexpr int64_t kSize = 13;
  constexpr int64_t kBatches = 3;
  const bool lstm = cell == ops::Cell::kLstm;
  const int64_t width = kSize * (lstm ? 4 : 3);
  const Shape states = {kSize, kBatches};
  const Shape gates = {width, kBatches};
  const Array previous = lab.random(type, states);
  const Array from_input = lab.random(type, gates, 2);
  const Array from_hidden = lab.random(type, gates, 2);
  const Array input_bias = lab.random(type, {width});
  const Array hidden_bias = lab.random(type, {width});
  const Array of_hidden = lab.random(type, states);
  const Tensor hidden = lab.blank(type, states);
  const Tensor saved = lab.blank(type, {kSize * (lstm ? 4 : 5), kBatches});
  const Tensor of_previous = lab.blank(type, states);
  const Tensor of_input_gates = lab.blank(type, gates);
  const Tensor of_hidden_gates = lstm ? of_input_gates : lab.blank(type, gates);
  const auto memory = lstm ? std::optional(lab.blank(type, states)) : std::nullopt;
  run(lab.context(),
      ops::RnnCell{cell, hidden, memory, saved, from_input.tensor, from_hidden.tensor,
                   previous.tensor, input_bias.tensor, hidden_bias.tensor});
  run(lab.context(), ops::RnnCellBackward{cell,
                                          of_input_gates,
                                          of_hidden_gates,
                                          of_previous,
                                          of_hidden.tensor,
                                          {},
                                          saved,
                                          previous.tensor,
                                          memory});

  const Reference reference(lab, {previous, from_input, from_hidden}, [&](const Arguments& given) {
    Duals state = given[0];
    for (int64_t i = 0; i < kSize * kBatches; ++i) {
      const auto biased = [&](int input, const Array& bias, int gate) {
        const int64_t column = i % kSize + gate * kSize;
        return given[input][column + i / kSize * width] + bias.at(column);
      };
      const auto x = [&](int gate) { return biased(1, input_bias, gate); };
      const auto h = [&](int gate) { return biased(2, hidden_bias, gate); };
      const auto open = [&](int gate) { return logistic(x(gate) + h(gate)); };
      state[i] = lstm ? open(3) * squash(open(1) * state[i] + open(0) * squash(x(2) + h(2)))
                      : open(1) * state[i] + (1 - open(1)) * squash(x(2) + open(0) * h(2));
    }
    return state;
  });
  reference.expect_output(hidden);
  reference.expect_gradients(of_hidden, {of_previous, of_input_gates, of_hidden_gates});
}

}  // namespace

void add_lstm_gru_cell_checks(std::vector<Check>& checks) {
  add_for(checks, "LSTM step and its gradients", {DType::kF32, DType::kF64}, Scope::kFull,
          check_cell, ops::Cell::kLstm);
  add_for(checks, "GRU step and its gradients", {DType::kF32}, Scope::kFull, check_cell,
          ops::Cell::kGru);
}

}  // namespace oldflame::selftest
