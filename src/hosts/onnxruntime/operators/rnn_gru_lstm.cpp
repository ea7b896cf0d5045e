// RNN, GRU and LSTM. One GEMM serves the inputs of all steps; each step then takes another, and
// a cell.
#include "onnxruntime/arithmetic.hpp"
#include "onnxruntime/arrays.hpp"
#include "onnxruntime/gemm.hpp"
#include "onnxruntime/operator.hpp"
#include "ops/recurrent/lstm_gru_cell.hpp"

namespace oldflame::onnx {
namespace {

// One direction of a layer.
class Recurrence {
 public:
  Recurrence(Call& call, int64_t direction, const Value& x)
      : c_(call), size_(call.in(2).extent(2)), lstm_(call.node.type == "LSTM") {
    // The kernel's order of gates is not ONNX's.
    const Ints order = lstm_ ? Ints{0, 2, 3, 1} : call.node.type == "GRU" ? Ints{1, 0, 2} : Ints{0};
    const auto reordered = [&](int slot, const Value& gates) {
      return c_.hoist(static_cast<int>(4 * direction) + slot, {gates}, [&] {
        require(gates.extent(0) == std::ssize(order) * size_,
                "weights of shape {} do not fit {} units", gates.shape, size_);
        std::vector<Value> parts;
        for (const int64_t gate : order) parts.push_back(gates.sliced(0, gate * size_, size_));
        return concat(c_, parts, 0);
      });
    };
    Value input_bias;
    if (c_.has(3)) {
      const Value both = reshape(c_, c_.in(3).at(0, direction), {2, std::ssize(order) * size_});
      input_bias = reordered(2, both.at(0, 0));
      bias_ = reordered(3, both.at(0, 1));
    }
    from_inputs_ =
        matmul(c_, x, reordered(0, c_.in(1).at(0, direction)).swapped(0, 1), {input_bias});
    weights_ = reordered(1, c_.in(2).at(0, direction)).swapped(0, 1);
    if (c_.has(7)) peepholes_ = c_.in(7).at(0, direction);
  }

  // Hidden state, then an LSTM's memory.
  using State = std::array<Value, 2>;

  State step(int64_t time, const State& state) {
    const Value inputs = from_inputs_.at(0, time);
    if (c_.node.type == "RNN") {
      return {compute(c_, Function::kTanh, {matmul(c_, state[0], weights_, {bias_, inputs})})};
    }
    if (peepholes_) return step_with_peepholes(inputs, state);
    if (!lstm_ && c_.node.integer("linear_before_reset") == 0)
      return {step_resetting_first(inputs, state[0])};
    const auto blank = [&] { return c_.empty(inputs.type, state[0].shape); };
    State next = {blank(), lstm_ ? blank() : Value()};
    c_.run(ops::RnnCell{.cell = lstm_ ? ops::Cell::kLstm : ops::Cell::kGru,
                        .hidden = c_(next[0]),
                        .memory = c_.optional(next[1]),
                        .input_gates = c_(inputs),
                        .hidden_gates = c_(matmul(c_, state[0], weights_, {bias_})),
                        .previous = c_(dense(c_, state[lstm_ ? 1 : 0]))});
    return next;
  }

 private:
  Value gates(const Value& all, int64_t first, int64_t count = 1) const {
    return all ? all.sliced(-1, first * size_, count * size_) : all;
  }

  Value step_resetting_first(const Value& inputs, const Value& hidden) {
    const auto through = [&](const Value& x, int64_t first, int64_t count, Function function) {
      const Epilogue addends = {gates(bias_, first, count), gates(inputs, first, count)};
      return compute(c_, function, {matmul(c_, x, gates(weights_, first, count), addends)});
    };
    const Value both = through(hidden, 0, 2, Function::kSigmoid);
    const Value candidate = through(multiply(c_, gates(both, 0), hidden), 2, 1, Function::kTanh);
    return compute(c_, Function::kLerp, {candidate, hidden, gates(both, 1)});
  }

  State step_with_peepholes(const Value& inputs, const State& state) {
    const Value all = matmul(c_, state[0], weights_, {bias_, inputs});
    const auto gated = [&](const Value& x, int64_t gate, int64_t peephole, const Value& memory) {
      const Value sum = compute(c_, Function::kAddScaled,
                                {gates(all, gate), gates(peepholes_, peephole), memory});
      return compute(c_, Function::kGlu, {x, sum});
    };
    const Value candidate = compute(c_, Function::kTanh, {gates(all, 2)});
    const Value memory = add(c_, gated(state[1], 1, 2, state[1]), gated(candidate, 0, 0, state[1]));
    return {gated(compute(c_, Function::kTanh, {memory}), 3, 1, memory), memory};
  }

  Call& c_;
  int64_t size_;
  bool lstm_;
  Value from_inputs_, weights_, bias_, peepholes_;
};

void op_recurrent(Call& c) {
  const bool batches_first = c.node.integer("layout") != 0;
  const auto turned = [&](const Value& x) { return batches_first ? x.swapped(0, 1) : x; };
  const Value x = turned(c.in(0)), zero = scalar(x.type, 0);
  require(x.rank() == 3, "an input of shape {} must have three axes", x.shape);
  const int64_t steps = x.shape[0], directions = c.in(1).extent(0);
  require(directions == (c.node.text("direction") == "bidirectional" ? 2 : 1),
          "weights of shape {} do not fit its directions", c.in(1).shape);
  if (c.has(4)) c.check_indices(c.in(4), {steps, IndexRange::kLength});
  const Ints state_shape = {x.shape[1], c.in(2).extent(2)};
  const int states = c.node.type == "LSTM" ? 2 : 1;
  std::vector<Value> sequences;
  std::array<std::vector<Value>, 2> lasts;
  for (int64_t direction = 0; direction < directions; ++direction) {
    Recurrence layer(c, direction, x);
    Recurrence::State state;
    for (int i = 0; i < states; ++i) {
      state[i] =
          (c.has(5 + i) ? turned(c.in(5 + i)).at(0, direction) : zero).stretched(state_shape);
    }
    const bool backwards = direction == 1 || c.node.text("direction") == "reverse";
    std::vector<Value> outputs(steps);
    for (int64_t done = 0; done < steps; ++done) {
      const int64_t time = backwards ? steps - 1 - done : done;
      Recurrence::State next = layer.step(time, state);
      outputs[time] = next[0];
      if (c.has(4)) {
        const Value live = less(c, static_cast<double>(time), c.in(4).unsqueezed(1));
        outputs[time] = where(c, live, next[0], 0.0);
        for (int i = 0; i < states; ++i) next[i] = where(c, live, next[i], state[i]);
      }
      outputs[time] = outputs[time].unsqueezed(0).unsqueezed(0);
      state = next;
    }
    if (c.wants(0)) {
      sequences.push_back(steps > 0 ? concat(c, outputs, 0)
                                    : zero.stretched(Ints{0, 1} + state_shape));
    }
    for (int i = 0; i < states; ++i) lasts[i].push_back(state[i].unsqueezed(0));
  }
  const auto joined = [&](const std::vector<Value>& parts, int axis) {
    return parts.size() == 1 ? parts[0] : concat(c, parts, axis);
  };
  if (c.wants(0)) c.set(0, joined(sequences, 1).moved(2, batches_first ? 0 : 2));
  for (int i = 0; i < states; ++i) {
    if (c.wants(1 + i)) c.set(1 + i, turned(joined(lasts[i], 0)));
  }
}

ops::Refusal refuse_recurrent(const Node& node, const Graph& /*graph*/) {
  const std::vector<std::string>& functions = node.attribute("activations").strings;
  const size_t count = node.type == "LSTM" ? 3 : node.type == "GRU" ? 2 : 1;
  for (size_t i = 0; i < functions.size(); ++i) {
    if (functions[i] != (count > 1 && i % count == 0 ? "Sigmoid" : "Tanh")) {
      return "its activations are not the default ones";
    }
  }
  if (node.has("clip") || node.integer("input_forget") != 0) return "it clips or couples its gates";
  return {};
}

constexpr Operator kRecurrentOperators[] = {
    {"RNN", op_recurrent, Takes::kReals, 7, refuse_recurrent},
    {"GRU", op_recurrent, Takes::kReals, 7, refuse_recurrent},
    {"LSTM", op_recurrent, Takes::kReals, 7, refuse_recurrent},
};

}  // namespace

Operators recurrent_operators() { return kRecurrentOperators; }

}  // namespace oldflame::onnx
