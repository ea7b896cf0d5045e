#include "selftest/recurrent/rnn_sequence_checks.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "selftest/reference.hpp"

namespace oldflame::selftest {
namespace {

using ops::RnnRule;

constexpr double kRnnClip = 1.5;

Dual held_within(Dual x, double low, double high) {
  return x.value < low ? low : x.value > high ? high : x;
}

// One direction of one sequence, on the host.
struct HostRnn {
  Dual gate(Dual x) const {
    if (!n.extras) return 1 / (1 + exp(0 - x));
    return held_within(0.375 * held_within(x, -kRnnClip, kRnnClip) + 0.5, 0, 1);
  }
  static Dual tanh(Dual x) { return 1 - 2 / (1 + exp(2 * x)); }
  Dual candidate(Dual x) const {
    if (!n.extras) return tanh(x);
    return held_within(x, -kRnnClip, kRnnClip) * (x.value > 0 ? 1 : 0.25);
  }
  Duals product(const Duals& vector) const {
    Duals sums(gates_of(n.rule) * n.size);
    for (int64_t row = 0; row < std::ssize(sums); ++row) {
      const double* const own = &weights.values[(direction * sums.size() + row) * n.size];
      double value = bias.at(row, direction), slope = 0;
      for (int64_t i = 0; i < n.size; ++i) {
        value += own[i] * vector[i].value;
        slope += own[i] * vector[i].slope;
      }
      sums[row] = {value, slope};
    }
    return sums;
  }

  void step(const Dual* inputs) {
    Duals sums = product(hidden);
    const auto sum = [&](int which, int64_t i) {
      return inputs[which * n.size + i] + sums[which * n.size + i];
    };
    if (n.rule == RnnRule::kGruResetFirst) {
      Duals reset = hidden;
      for (int64_t i = 0; i < n.size; ++i) reset[i] = hidden[i] * gate(sum(0, i));
      std::copy_n(product(reset).begin() + 2 * n.size, n.size, sums.begin() + 2 * n.size);
    }
    for (int64_t i = 0; i < n.size; ++i) {
      if (n.rule == RnnRule::kPlain) {
        hidden[i] = candidate(sum(0, i));
      } else if (n.rule == RnnRule::kLstm) {
        const auto peeping = [&](int which, int hole) {
          const double weight = n.extras ? peepholes.at(hole * n.size + i, direction) : 0;
          return gate(sum(which, i) + weight * memory[i]);
        };
        memory[i] = peeping(1, 2) * memory[i] + peeping(0, 0) * candidate(sum(2, i));
        hidden[i] = peeping(3, 1) * tanh(memory[i]);
      } else {
        if (n.rule == RnnRule::kGru) sums[2 * n.size + i] = sums[2 * n.size + i] * gate(sum(0, i));
        const Dual update = gate(sum(1, i));
        hidden[i] = update * hidden[i] + (1 - update) * candidate(sum(2, i));
      }
    }
  }

  const RnnCase& n;
  const Array &weights, &bias, &peepholes;
  int64_t direction;
  Duals hidden, memory;
};

void check_rnn_sequence(Lab& lab, const RnnCase& n) {
  constexpr DType kType = DType::kF32;
  const bool lstm = n.rule == RnnRule::kLstm;
  const int64_t rows = gates_of(n.rule) * n.size;
  const int64_t states = n.size * n.sequences * n.directions;
  const Shape of_state = {n.size, n.sequences, n.directions};
  const Shape of_gates = {rows, n.sequences, n.steps, n.directions};
  const Array weights =
      lab.random(kType, {n.size, rows, n.directions}, 1 / std::sqrt(static_cast<double>(n.size)));
  const Array bias = lab.random(kType, {rows, n.directions});
  const Array peepholes = lab.random(kType, {3 * n.size, n.directions});
  const Array gates = lab.random(kType, of_gates);
  const Array hidden = lab.random(kType, of_state);
  const Array memory = lab.random(kType, of_state);
  Values lengths(n.sequences, static_cast<double>(n.steps));
  for (int64_t i = 0; n.lengths && i < n.sequences; ++i) {
    lengths[i] = static_cast<double>(n.steps - i % (n.steps + 1));
  }

  // The three results lie end to end, so that one gradient stands for all of theirs.
  const Shape of_results = {states * (n.steps + (lstm ? 2 : 1))};
  const auto steps_in = [&](const Tensor& all) {
    return Tensor::contiguous(all.data, kType, {n.size, n.sequences, n.steps, n.directions});
  };
  const auto states_in = [&](const Tensor& all) {
    const auto state = [&](int which) { return all.slice(0, states * (n.steps + which), states); };
    return ops::RnnStates{state(0), lstm ? std::optional(state(1)) : std::nullopt};
  };
  const auto only_if = [](bool wanted, const Tensor& tensor) {
    return wanted ? std::optional(tensor) : std::nullopt;
  };
  const Tensor results = lab.blank(kType, of_results);
  ops::RnnSequence op = {
      .out = steps_in(results),
      .last = states_in(results),
      .saved =
          lab.blank(kType, {saved_values_of(n.rule) * n.size, n.sequences, n.steps, n.directions}),
      .layer = {.rule = n.rule,
                .weights = weights.tensor,
                .lengths =
                    only_if(n.lengths, lab.given(DType::kI32, {n.sequences}, lengths).tensor),
                .patience = n.patience},
      .gates = gates.tensor,
      .first = {hidden.tensor, only_if(lstm, memory.tensor)},
      .bias = bias.tensor,
      .peepholes = only_if(lstm && n.extras, peepholes.tensor)};
  if (n.extras) {
    op.clip = kRnnClip;
    op.layer.activations[0] = {kernels::Function::kHardSigmoid, 0.375, 0.5};
    op.layer.activations[1] = {kernels::Function::kLeakyRelu, 0.25};
  }
  run(lab.context(), op);

  const Reference reference(lab, {gates, hidden, memory}, [&](const Arguments& given) {
    Duals all(results.elements());
    for (int64_t job = 0; job < n.sequences * n.directions; ++job) {
      const int64_t sequence = job % n.sequences, direction = job / n.sequences;
      const auto length = static_cast<int64_t>(lengths[sequence]);
      if (length == 0) continue;
      const auto state = [&](int input) {
        return Duals(given[input].begin() + job * n.size,
                     given[input].begin() + (job + 1) * n.size);
      };
      HostRnn rnn = {n, weights, bias, peepholes, direction, state(1), state(2)};
      for (int64_t done = 0; done < length; ++done) {
        const int64_t time = direction == 0 ? done : length - 1 - done;
        const int64_t place = (direction * n.steps + time) * n.sequences + sequence;
        rnn.step(&given[0][place * rows]);
        std::ranges::copy(rnn.hidden, &all[place * n.size]);
      }
      std::ranges::copy(rnn.hidden, &all[states * n.steps + job * n.size]);
      if (lstm) std::ranges::copy(rnn.memory, &all[states * (n.steps + 1) + job * n.size]);
    }
    return all;
  });
  reference.expect_output(results);
  if (n.extras || n.rule == RnnRule::kGruResetFirst) return;

  const Array gradient = lab.random(kType, of_results);
  const Tensor of_inputs = lab.blank(kType, of_gates);
  const Tensor of_hidden = lab.blank(kType, of_state);
  const Tensor of_memory = lab.blank(kType, of_state);
  run(lab.context(),
      ops::RnnSequenceBackward{of_inputs,
                               only_if(n.rule == RnnRule::kGru, lab.blank(kType, of_gates)),
                               {of_hidden, only_if(lstm, of_memory)},
                               op.layer,
                               *op.saved,
                               steps_in(gradient.tensor),
                               states_in(gradient.tensor)});
  lstm ? reference.expect_gradients(gradient, {of_inputs, of_hidden, of_memory})
       : reference.expect_gradients(gradient, {of_inputs, of_hidden});
}

}  // namespace

Check rnn_sequence_check(const RnnCase& shape) {
  constexpr std::array kNames = {"RNN", "LSTM", "GRU", "GRU that resets first"};
  return {fmt::format("{} of {} units, over {} sequences of {}{} steps{}",
                      kNames.at(static_cast<size_t>(shape.rule)), shape.size, shape.sequences,
                      shape.lengths ? "up to " : "", shape.steps,
                      shape.extras ? ", with a clip and other activations" : ""),
          Scope::kFull, [=](Lab& lab) { check_rnn_sequence(lab, shape); }};
}

void add_rnn_sequence_checks(std::vector<Check>& checks) {
  for (const RnnCase& shape : {
           RnnCase{RnnRule::kLstm, 13, 3, 4, 2, true},
           RnnCase{RnnRule::kLstm, 7, 3, 1, 1, false, true},
           RnnCase{RnnRule::kGru, 70, 3, 2, 2, true},
           RnnCase{RnnRule::kPlain, 9, 3, 2, 1},
           // These need a team of blocks.
           RnnCase{RnnRule::kLstm, 133, 4, 1, 1},
           RnnCase{RnnRule::kGruResetFirst, 130, 2, 2, 1, true, true},
       }) {
    checks.push_back(rnn_sequence_check(shape));
  }
}

}  // namespace oldflame::selftest
