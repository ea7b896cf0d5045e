// RNN, GRU, LSTM and DynamicQuantizeLSTM. One GEMM serves the inputs of all steps and directions.
// One kernel then takes the whole sequences, or where that is slower each step takes a GEMM and a
// cell.
#include <cctype>

#include "onnxruntime/arithmetic.hpp"
#include "onnxruntime/arrays.hpp"
#include "onnxruntime/gemm.hpp"
#include "onnxruntime/operator.hpp"
#include "ops/qgemm/quantize_linear.hpp"
#include "ops/recurrent/lstm_gru_cell.hpp"
#include "ops/recurrent/rnn_sequence.hpp"

namespace oldflame::onnx {
namespace {

using ops::RnnActivations;
using ops::RnnRule;

constexpr std::string_view kQuantisedLstm = "com.microsoft.DynamicQuantizeLSTM";

RnnRule rnn_rule_of(const Node& node) {
  if (node.type == "RNN") return RnnRule::kPlain;
  if (node.type != "GRU") return RnnRule::kLstm;
  return node.integer("linear_before_reset") != 0 ? RnnRule::kGru : RnnRule::kGruResetFirst;
}

// None if we lack one, or if the directions have different ones.
std::optional<RnnActivations> rnn_activations_of(const Node& node) {
  const RnnRule rule = rnn_rule_of(node);
  const size_t count = rule == RnnRule::kLstm ? 3 : rule == RnnRule::kPlain ? 1 : 2;
  const std::vector<std::string>& names = node.attribute("activations").strings;
  if (names.size() % count != 0) return {};
  // Only the functions that have a parameter take one from its list.
  size_t alphas = 0, betas = 0;
  const auto next = [&](std::string_view list, size_t& taken, double otherwise) {
    const std::vector<double>& numbers = node.attribute(list).floats;
    return static_cast<float>(taken < numbers.size() ? numbers[taken++] : otherwise);
  };
  RnnActivations all = ops::RnnLayer().activations;
  for (size_t i = 0; i < names.size(); ++i) {
    std::string name = names[i];
    for (char& letter : name) letter = static_cast<char>(std::tolower(letter));
    kernels::Activation found;
    if (name == "sigmoid") found = {Function::kSigmoid};
    if (name == "tanh") found = {Function::kTanh};
    if (name == "relu") found = kernels::Activation::relu();
    if (name == "leakyrelu") found = {Function::kLeakyRelu, next("activation_alpha", alphas, 0.01)};
    if (name == "hardsigmoid") {
      found = {Function::kHardSigmoid, next("activation_alpha", alphas, 0.2),
               next("activation_beta", betas, 0.5)};
    }
    kernels::Activation& own = all[count == 1 ? 1 : i % count];
    const bool same =
        own.function == found.function && own.alpha == found.alpha && own.beta == found.beta;
    if (found.is_identity() || (i >= count && !same)) return {};
    own = found;
  }
  return all;
}

// What DynamicQuantizeLSTM multiplies in place of `x`. One scale serves all steps up to the longest
// sequence's last.
Value rounded_to_bytes(Call& c, Value x) {
  if (x.elements() == 0) return x;
  if (c.has(4)) {
    const Value longest = reduce(c, ops::Reduction::kMax, c.in(4), {0});
    x = where(c, less(c, iota(x.shape[0]).unsqueezed(1).unsqueezed(1), longest), x, 0.0);
  }
  const Value scale = c.empty(DType::kF32, {}), zero = c.empty(DType::kU8, {});
  const Value codes = c.empty(DType::kU8, x.shape), out = c.empty(DType::kF32, x.shape);
  c.run(ops::ChooseQuantisation{c(scale), c(zero), c(x)});
  c.run(ops::Quantise{c(codes), c(x), c(scale), c(zero)});
  c.run(ops::Dequantise{c(out), c(codes), c(scale), c(zero)});
  return out;
}

// A node's inputs, with the directions first and the gates in the kernels' order.
class Recurrence {
 public:
  explicit Recurrence(Call& call)
      : c_(call),
        rule_(rnn_rule_of(call.node)),
        activations_(rnn_activations_of(call.node).value()),
        clip_(static_cast<float>(call.node.real("clip", HUGE_VAL))),
        coupled_(call.node.integer("input_forget") != 0),
        quantised_(call.node.type == kQuantisedLstm),
        batches_first_(call.node.integer("layout") != 0),
        reverse_(call.node.text("direction") == "reverse"),
        ways_(call.node.text("direction") == "bidirectional" ? 2 : 1),
        size_(call.in(2).extent(quantised_ ? 1 : 2)) {
    require(c_.in(0).rank() == 3, "an input of shape {} must have three axes", c_.in(0).shape);
    x_ = turned(c_.in(0));
    const int64_t rows = gates_of(rule_) * size_;
    const auto matrices = [&](int64_t depth) {
      return quantised_ ? Ints{ways_, depth, rows} : Ints{ways_, rows, depth};
    };
    require_shape(1, matrices(x_.shape[2]));
    require_shape(2, matrices(size_));
    require_shape(3, {ways_, 2 * rows});
    require_shape(4, {sequences()});
    for (const size_t state : {5, 6}) {
      require_shape(state, batches_first_ ? Ints{sequences(), ways_, size_} : state_shape());
    }
    require_shape(7, {ways_, 3 * size_});
    if (c_.has(4)) c_.check_indices(c_.in(4), {steps(), IndexRange::kLength});

    input_weights_ = weights_of(1, 8);
    weights_ = weights_of(2, 10);
    if (!c_.has(3)) return;
    input_bias_ = c_.hoist(3, {c_.in(3)}, [&] { return reordered(c_.in(3).sliced(1, 0, rows)); });
    bias_ = c_.hoist(4, {c_.in(3)}, [&] { return reordered(c_.in(3).sliced(1, rows, rows)); });
  }

  void run() {
    const ops::RnnShape shape = {rule_, size_, sequences(), steps(), ways_};
    const bool whole =
        quantised_ || (x_.type != DType::kF64 && is_faster_whole(c_.context().info(), shape));
    whole ? run_whole() : run_by_steps();
  }

 private:
  // Hidden state, then an LSTM's memory.
  using State = std::array<Value, 2>;

  int64_t steps() const { return x_.shape[0]; }
  int64_t sequences() const { return x_.shape[1]; }
  int states() const { return rule_ == RnnRule::kLstm ? 2 : 1; }
  Ints state_shape() const { return {ways_, sequences(), size_}; }
  Value turned(const Value& x) const { return batches_first_ ? x.swapped(0, 1) : x; }

  void require_shape(size_t input, const Ints& shape) const {
    require(!c_.has(input) || c_.in(input).shape == shape,
            "input {} has the shape {}, but must have {}", input, c_.in(input).shape, shape);
  }

  Value reordered(const Value& all) {
    const Ints order = rule_ == RnnRule::kLstm    ? Ints{0, 2, 3, 1}
                       : rule_ == RnnRule::kPlain ? Ints{0}
                                                  : Ints{1, 0, 2};
    std::vector<Value> parts;
    for (const int64_t gate : order) parts.push_back(all.sliced(1, gate * size_, size_));
    return concat(c_, parts, 1);
  }

  // Quantised ones have their scale at input `scale`, and then their zero point.
  Value weights_of(int input, size_t scale) {
    const Value given = c_.in(input);
    return c_.hoist(input, {given, c_.in(scale), c_.in(scale + 1)}, [&] {
      if (!quantised_) return reordered(given);
      const auto spread = [&](size_t which) {
        const Value numbers = c_.in(which);
        require_shape(which, numbers.rank() == 1 ? Ints{ways_} : Ints{ways_, given.shape[2]});
        const Value by_column = numbers.rank() == 1 ? numbers.unsqueezed(1) : numbers;
        return c_(by_column.unsqueezed(1).stretched(given.shape));
      };
      const Value floats = c_.empty(DType::kF32, given.shape);
      c_.run(ops::Dequantise{c_(floats), c_(given), spread(scale), spread(scale + 1)});
      return reordered(floats.swapped(1, 2));
    });
  }

  // [directions, steps, sequences, gates * size]
  Value input_gates(DType type) {
    const Value out = c_.empty(type, {ways_, steps(), sequences(), weights_.shape[1]});
    if (out.elements() == 0) return out;
    const Value bias = input_bias_ ? input_bias_.unsqueezed(1).unsqueezed(1) : Value();
    c_.run(ops::Gemm{.out = c_(out),
                     .a = c_(quantised_ ? rounded_to_bytes(c_, x_) : x_),
                     .b = c_(input_weights_.swapped(1, 2).unsqueezed(1)),
                     .addend = c_.optional(bias),
                     .method = kSumsInFp32});
    return out;
  }

  // Absent if it is known to be zeros, as an exporter's ConstantOfShape makes it.
  Value first_state(int which) const {
    const Value given = c_.in(5 + which);
    if (!given || given.elements() == 0) return {};
    if (given.is_known() && given.storage->bytes == static_cast<size_t>(size_of(given.type)) &&
        given.at(0, 0).at(0, 0).at(0, 0).read<double>()[0] == 0) {
      return {};
    }
    return turned(given);
  }

  void run_whole() {
    const auto wide = [&](const Value& x) { return x ? dense(c_, cast(c_, x, DType::kF32)) : x; };
    const auto constant = [&](int slot, const Value& x) {
      return c_.optional(c_.hoist(slot, {x}, [&] { return wide(x); }));
    };
    std::array<Value, 3> results;
    if (c_.wants(0)) {
      const Ints shape = batches_first_ ? Ints{sequences(), steps(), ways_, size_}
                                        : Ints{steps(), ways_, sequences(), size_};
      results[0] =
          x_.type == DType::kF32 ? c_.output(0, x_.type, shape) : c_.empty(DType::kF32, shape);
    }
    for (int i = 0; i < states(); ++i) results[1 + i] = c_.empty(DType::kF32, state_shape());
    const Ints order = batches_first_ ? Ints{2, 1, 0, 3} : Ints{1, 0, 2, 3};
    c_.run(ops::RnnSequence{
        .out = c_.optional(results[0] ? results[0].permuted(order) : Value()),
        .last = {c_(results[1]), c_.optional(results[2])},
        .layer = {.rule = rule_,
                  .weights = c_(weights_),
                  .lengths = c_.optional(c_.has(4) ? dense(c_, c_.in(4)) : Value()),
                  .reverse = reverse_,
                  .activations = activations_},
        .gates = c_(input_gates(DType::kF32)),
        .first = {c_.optional(wide(first_state(0))), c_.optional(wide(first_state(1)))},
        .bias = constant(5, bias_),
        .peepholes = constant(6, c_.in(7)),
        .clip = clip_,
        .coupled = coupled_,
        .quantise = quantised_});
    for (int i = 0; i <= states(); ++i) {
      if (c_.wants(i)) c_.set(i, cast(c_, i == 0 ? results[0] : turned(results[i]), x_.type));
    }
  }

  void run_by_steps() {
    const Value all_gates = input_gates(x_.type), zero = scalar(x_.type, 0);
    const Ints shape = {sequences(), size_};
    const auto is_live = [&](int64_t time) {
      return less(c_, static_cast<double>(time), c_.in(4).unsqueezed(1));
    };
    std::vector<Value> wholes;
    std::array<std::vector<Value>, 2> lasts;
    for (int64_t way = 0; way < ways_; ++way) {
      State state;
      for (int i = 0; i < states(); ++i) {
        const Value first = first_state(i);
        state[i] = first ? first.at(0, way) : zero.stretched(shape);
        // As on the CPU, an empty sequence ends with zeros.
        if (first && c_.has(4)) state[i] = where(c_, is_live(0), state[i], 0.0);
      }
      std::vector<Value> outputs(steps());
      for (int64_t done = 0; done < steps(); ++done) {
        const int64_t time = way == 1 || reverse_ ? steps() - 1 - done : done;
        State next = step(way, all_gates.at(0, way).at(0, time), state);
        outputs[time] = next[0];
        if (c_.has(4)) {
          const Value live = is_live(time);
          outputs[time] = where(c_, live, next[0], 0.0);
          for (int i = 0; i < states(); ++i) next[i] = where(c_, live, next[i], state[i]);
        }
        outputs[time] = outputs[time].unsqueezed(0).unsqueezed(0);
        state = next;
      }
      if (c_.wants(0)) {
        wholes.push_back(steps() > 0 ? concat(c_, outputs, 0) : zero.stretched(Ints{0, 1} + shape));
      }
      for (int i = 0; i < states(); ++i) lasts[i].push_back(state[i].unsqueezed(0));
    }
    const auto joined = [&](const std::vector<Value>& parts, int axis) {
      return parts.size() == 1 ? parts[0] : concat(c_, parts, axis);
    };
    if (c_.wants(0)) c_.set(0, joined(wholes, 1).moved(2, batches_first_ ? 0 : 2));
    for (int i = 0; i < states(); ++i) {
      if (c_.wants(1 + i)) c_.set(1 + i, turned(joined(lasts[i], 0)));
    }
  }

  Value gates(const Value& all, int64_t first, int64_t count = 1) const {
    return all ? all.sliced(-1, first * size_, count * size_) : all;
  }
  Value activated(const Value& x, int which) {
    const Value clipped =
        std::isinf(clip_) ? x : activate(c_, x, {Function::kClamp, -clip_, clip_});
    return activate(c_, clipped, activations_[which]);
  }

  State step(int64_t way, const Value& inputs, const State& state) {
    const Value weights = weights_.at(0, way).swapped(0, 1);
    const Value bias = bias_ ? bias_.at(0, way) : Value();
    // Some gates' products with `x`, plus their inputs' unless that is left out.
    const auto sums = [&](const Value& x, int64_t first, int64_t count, bool with_inputs = true) {
      return matmul(
          c_, x, gates(weights, first, count),
          {gates(bias, first, count), with_inputs ? gates(inputs, first, count) : Value()});
    };
    const Value& hidden = state[0];
    if (rule_ == RnnRule::kPlain) return {activated(sums(hidden, 0, 1), 1)};
    if (has_fused_cell()) {
      const bool lstm = rule_ == RnnRule::kLstm;
      const auto blank = [&] { return c_.empty(inputs.type, hidden.shape); };
      State next = {blank(), lstm ? blank() : Value()};
      c_.run(ops::RnnCell{.cell = lstm ? ops::Cell::kLstm : ops::Cell::kGru,
                          .hidden = c_(next[0]),
                          .memory = c_.optional(next[1]),
                          .input_gates = c_(inputs),
                          .hidden_gates = c_(sums(hidden, 0, gates_of(rule_), false)),
                          .previous = c_(dense(c_, state[lstm ? 1 : 0]))});
      return next;
    }
    if (rule_ == RnnRule::kLstm) return step_lstm(way, sums(hidden, 0, 4), state[1]);
    const Value both = activated(sums(hidden, 0, 2), 0), reset = gates(both, 0);
    const Value candidate = rule_ == RnnRule::kGruResetFirst
                                ? sums(multiply(c_, reset, hidden), 2, 1)
                                : compute(c_, Function::kAddScaled,
                                          {gates(inputs, 2), reset, sums(hidden, 2, 1, false)});
    return {compute(c_, Function::kLerp, {activated(candidate, 1), hidden, gates(both, 1)})};
  }

  bool has_fused_cell() const {
    return rule_ != RnnRule::kGruResetFirst && !c_.has(7) && !coupled_ && std::isinf(clip_) &&
           ops::are_default(activations_);
  }

  State step_lstm(int64_t way, const Value& all, const Value& previous) {
    const auto gate = [&](int64_t which, int64_t peephole, const Value& memory) {
      if (!c_.has(7)) return activated(gates(all, which), 0);
      const Value weights = gates(c_.in(7).at(0, way), peephole);
      return activated(compute(c_, Function::kAddScaled, {gates(all, which), weights, memory}), 0);
    };
    const Value input = gate(0, 0, previous), candidate = activated(gates(all, 2), 1);
    const Value memory =
        coupled_ ? compute(c_, Function::kLerp, {previous, candidate, input})
                 : compute(c_, Function::kAddScaled,
                           {multiply(c_, input, candidate), gate(1, 2, previous), previous});
    return {multiply(c_, gate(3, 1, memory), activate(c_, memory, activations_[2])), memory};
  }

  Call& c_;
  RnnRule rule_;
  RnnActivations activations_;
  float clip_;
  bool coupled_, quantised_, batches_first_, reverse_;
  int64_t ways_, size_;
  Value x_, input_weights_, weights_, input_bias_, bias_;
};

void op_recurrent(Call& c) { Recurrence(c).run(); }

ops::Refusal refuse_recurrent(const Node& node, const Graph& /*graph*/) {
  if (!rnn_activations_of(node)) {
    return "its activations are not Sigmoid, HardSigmoid, Tanh, Relu or LeakyRelu, alike in both "
           "directions";
  }
  if (node.has("clip") && !(node.real("clip") > 0)) return "its clip is not above 0";
  if (node.type == kQuantisedLstm && node.integer("hidden_size") > ops::kMaxRnnSize) {
    return fmt::format("it has more than {} units", ops::kMaxRnnSize);
  }
  return {};
}

constexpr Operator kRecurrentOperators[] = {
    {"RNN", op_recurrent, Takes::kReals, 7, refuse_recurrent},
    {"GRU", op_recurrent, Takes::kReals, 7, refuse_recurrent},
    {"LSTM", op_recurrent, Takes::kReals, 7, refuse_recurrent},
    {kQuantisedLstm, op_recurrent, Takes::kFloats, 1, refuse_recurrent},
};

}  // namespace

Operators recurrent_operators() { return kRecurrentOperators; }

}  // namespace oldflame::onnx
