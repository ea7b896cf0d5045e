#include "ops/recurrent/rnn_sequence.hpp"

#include <algorithm>

#include "ops/core/layout.hpp"
#include "ops/core/real_tensors.hpp"
#include "ops/core/shapes.hpp"

namespace oldflame::ops {
namespace {

using kernels::kRnnRows;
using kernels::kRnnThreads;

constexpr int64_t kRnnSliceBytes = int64_t{16} * kernels::kRnnSliceRuns;

// Estimates. A beat's latency is its loads, barriers and gates, and a team's adds a trip to L2.
constexpr double kBeatSeconds = 0.7e-6;
constexpr double kMailSeconds = 1e-6;
constexpr double kRnnLaunchSeconds = 5e-6;
constexpr double kRnnEfficiency = 0.6;
// A near tie goes to the whole sequence, which leaves the host free.
constexpr double kWholeFavour = 1.25;
// The most that a slice can take in a beat, for each sequence and for loading it again: on a K80
// at its base clock, with a GT 720's memory.
constexpr double kSlowestProductSeconds = 5e-6;
constexpr double kSlowestLoadSeconds = 25e-6;

RnnShape rnn_shape(const RnnLayer& layer, const Tensor& gates) {
  return {layer.rule, layer.weights.extent[0], gates.extent[1], gates.extent[2], gates.extent[3]};
}

// How a layer is cut among threads, blocks and launches; kernels::RnnSequenceParams has the terms.
struct RnnPlan {
  RnnPlan(const runtime::DeviceInfo& card, const RnnShape& shape, bool backward)
      : row_gates(backward ? 1 : gates_of(shape.rule)),
        depth(shape.size * (backward ? gates_of(shape.rule) : 1)),
        span_log2(depth <= 64 ? 4 : 5),
        parts(round_up(divide_up(depth, 1 << span_log2), 4)),
        beats_a_step(shape.rule == RnnRule::kGruResetFirst ? 2 : 1) {
    slices = divide_up(shape.size,
                       std::min<int64_t>(kRnnThreads / parts * kRnnRows / row_gates, kRnnThreads));
    units = divide_up(shape.size, slices);
    groups = divide_up(units * row_gates, kRnnRows);
    // A block takes all of a multiprocessor's registers, or half of a K80's.
    const int64_t places = std::max(card.multiprocessors, 1) * (card.capability == 37 ? 2 : 1);
    team_blocks = std::min(slices, places);
    teams_at_once = places / team_blocks;
    const int64_t floats = parts * (kernels::kRnnPartPitch + groups * kRnnRows);
    const int64_t tiles = std::max<int64_t>(teams_at_once / shape.directions, 1);
    tile = std::min({divide_up(shape.sequences, tiles), kRnnThreads / units,
                     kernels::kRnnSharedFloats / floats});
    teams = divide_up(shape.sequences, tile) * shape.directions;
    threads = round_up(std::max(groups * parts, units * tile), 32);
    // sm_30 has too few registers, and keeps most of the weights in local memory.
    streams = team_blocks < slices || card.target == 30;
  }

  // For one slice and one beat, summed over threads.
  double instructions() const {
    return static_cast<double>(tile * (groups * parts * ((kRnnRows << span_log2) + 30) +
                                       units * (150 + 2 * row_gates * parts)));
  }

  int64_t row_gates, depth, span_log2, parts, beats_a_step;
  int64_t slices, units, groups, team_blocks, teams_at_once, tile, teams, threads;
  bool streams;
};

kernels::RnnSteps rnn_steps(const std::optional<Tensor>& tensor) {
  if (!tensor) return {};
  return {tensor->data, step_of(*tensor, 1), step_of(*tensor, 2), step_of(*tensor, 3)};
}

DevicePtr address_if_given(const std::optional<Tensor>& tensor) { return vector_of(tensor).data; }

Refusal refuse_rnn_layer(const RnnLayer& layer, const RnnShape& shape) {
  const Tensor& weights = layer.weights;
  if (auto no = refuse_unless_float("weights", weights)) return no;
  if (shape.size < 1 || shape.size > kMaxRnnSize || shape.directions < 1 || shape.directions > 2 ||
      weights.extent !=
          shape_of({shape.size, gates_of(shape.rule) * shape.size, shape.directions})) {
    return refuse("weights", weights,
                  "have 1 to 2048 units, a row for each gate of each, and the gates' 1 or 2 "
                  "directions");
  }
  if (const auto& lengths = layer.lengths;
      lengths && (lengths->type != DType::kI32 || lengths->extent != shape_of({shape.sequences}) ||
                  (shape.sequences > 0 && !lengths->is_contiguous()))) {
    return refuse("lengths", *lengths, "be contiguous I32, one for each sequence");
  }
  for (const kernels::Activation& activation : layer.activations) {
    using enum kernels::Function;
    if (std::ranges::count(std::array{kSigmoid, kTanh, kClamp, kLeakyRelu, kHardSigmoid},
                           activation.function) == 0) {
      return "an activation must be a sigmoid, a hard sigmoid, tanh, a clamp or a leaky ReLU";
    }
  }
  return {};
}

// Each must be steps of so many runs.
Refusal refuse_rnn_steps(const RnnShape& shape, int64_t runs, NamedTensors roles) {
  const Extents wanted =
      shape_of({runs * shape.size, shape.sequences, shape.steps, shape.directions});
  for (const auto& [name, tensor] : roles) {
    if (tensor == nullptr) continue;
    if (auto no = refuse_unless_shaped(name, *tensor, wanted)) return no;
    if (auto no = refuse_span(*tensor)) return no;
  }
  return {};
}

Refusal refuse_rnn_vectors(int64_t count, NamedTensors roles) {
  for (const auto& [name, tensor] : roles) {
    if (tensor != nullptr && tensor->type != DType::kF32) return refuse(name, *tensor, "be F32");
  }
  return refuse_vectors(Tensor(), count, roles);
}

Refusal refuse_rnn_states(const RnnShape& shape, const RnnStates& from, const RnnStates& to) {
  const bool lstm = shape.rule == RnnRule::kLstm;
  if (!to.hidden || to.memory.has_value() != lstm || (from.memory && !lstm)) {
    return "every layer ends with a hidden state, and just an LSTM has a memory";
  }
  return refuse_rnn_vectors(shape.size * shape.sequences * shape.directions,
                            {{"given hidden state", from.hidden},
                             {"given memory", from.memory},
                             {"resulting hidden state", to.hidden},
                             {"resulting memory", to.memory}});
}

// Completes `p`, of which the caller has set the tensors of steps and the options.
void launch_rnn(Context& context, const RnnLayer& layer, const RnnShape& shape, bool backward,
                const RnnStates& from, const RnnStates& to, kernels::RnnSequenceParams p) {
  if (shape.sequences == 0) return;
  const RnnPlan plan(context.info(), shape, backward);
  const bool alone = plan.slices == 1;
  // Teams that did not fit on the card together would find their members late.
  const int64_t teams_at_once = alone ? plan.teams : std::min(plan.teams, plan.teams_at_once);
  const int64_t mail_bytes = alone ? 0 : kernels::kRnnRosterBytes + 16 * plan.tile * plan.depth;
  const int64_t weight_bytes = kRnnSliceBytes * plan.slices * shape.directions;
  const int64_t all_mail_bytes = mail_bytes * teams_at_once;
  const bool keeps_gate = shape.rule == RnnRule::kGruResetFirst;
  const layout::Workspace workspace(
      context, weight_bytes + all_mail_bytes + (keeps_gate ? 4 * to.hidden->elements() : 0));

  p.weights = workspace.address();
  p.lengths = address_if_given(layer.lengths);
  p.mail = p.weights + weight_bytes;
  p.last_hidden = to.hidden->data;
  p.last_memory = keeps_gate ? p.mail + all_mail_bytes : address_if_given(to.memory);
  p.rule = shape.rule;
  p.gate_count = gates_of(shape.rule);
  std::ranges::copy(layer.activations, p.activations);
  p.reverse = layer.reverse != backward;
  p.size = shape.size;
  p.sequences = shape.sequences;
  p.steps = shape.steps;
  p.team_blocks = Divisor::of(plan.team_blocks);
  p.directions = Divisor::of(shape.directions);
  p.units = Divisor::of(plan.units);
  p.tile = plan.tile;
  p.slices = plan.slices;
  p.row_gates = plan.row_gates;
  p.parts = Divisor::of(plan.parts);
  p.depth = Divisor::of(plan.depth);
  p.groups = plan.groups;
  p.span_log2 = plan.span_log2;
  p.mail_bytes = mail_bytes;
  p.patience = layer.patience;

  const Tensor weights = backward ? layer.weights.transposed(0, 1) : layer.weights;
  kernels::RnnPrepareParams prepare = {
      .in = {weights.data, weights.stride[0], weights.stride[1], weights.stride[2]},
      .type = weights.type,
      .out = p.weights,
      .mail = p.mail,
      .weight_blocks = static_cast<uint32_t>(weight_bytes / 16 / kRnnThreads),
      .mail_bytes = static_cast<uint32_t>(all_mail_bytes),
      .slices = Divisor::of(plan.slices),
      .units = p.units,
      .parts = p.parts,
      .size = p.size,
      .depth = p.depth.value,
      .row_gates = p.row_gates,
      .groups = p.groups,
      .span_log2 = p.span_log2};

  // No launch may outlast the watchdog, even if one block is left to do its whole team's work.
  const double slowest_step = static_cast<double>(plan.beats_a_step * plan.slices) *
                              (static_cast<double>(plan.tile) * kSlowestProductSeconds +
                               (alone && !plan.streams ? 0 : kSlowestLoadSeconds));
  const auto steps_at_once =
      static_cast<int64_t>(std::clamp(context.limits().launch_seconds / slowest_step, 1.0, 1e8));
  for (int64_t team = 0; team < plan.teams; team += teams_at_once) {
    const int64_t teams = std::min(teams_at_once, plan.teams - team);
    for (int64_t done = 0; done == 0 || done < shape.steps; done += steps_at_once) {
      if (const int64_t runs = int64_t{prepare.weight_blocks} * kRnnThreads + all_mail_bytes / 16) {
        Grid grid = grid_of_items(runs, 64);
        grid.blocks = divide_up(runs, kRnnThreads);
        grid.threads = kRnnThreads;
        context.launch({"rnn_sequence", "rnn_prepare"}, grid, prepare);
        prepare.weight_blocks = 0;
      }
      p.first_team = team;
      p.steps_done = done;
      p.beats = std::min(steps_at_once, shape.steps - done) * plan.beats_a_step;
      p.first_hidden = done == 0 ? address_if_given(from.hidden) : p.last_hidden;
      p.first_memory = done == 0 ? address_if_given(from.memory) : p.last_memory;
      const auto beats = static_cast<double>(teams * plan.slices * (p.beats + 1));
      const auto bytes = 64 * plan.units * plan.tile + (plan.streams ? kRnnSliceBytes : 0);
      context.launch({"rnn_sequence", backward ? "rnn_sequence_backward" : "rnn_sequence"},
                     {teams * plan.team_blocks, static_cast<int>(plan.threads),
                      beats * plan.instructions(), beats * static_cast<double>(bytes)},
                     p);
    }
  }
}

}  // namespace

bool are_default(const RnnActivations& activations) {
  using kernels::Activation;
  return std::ranges::equal(activations, RnnLayer().activations, {}, &Activation::function,
                            &Activation::function);
}

Refusal refusal(const RnnSequence& op) {
  const RnnShape shape = rnn_shape(op.layer, op.gates);
  const int64_t units = shape.size * shape.directions;
  if (auto no = refuse_rnn_layer(op.layer, shape)) return no;
  if (auto no = refuse_rnn_steps(shape, gates_of(shape.rule), {{"gates", op.gates}})) return no;
  if (auto no = refuse_rnn_steps(shape, 1, {{"output", op.out}})) return no;
  if (auto no = refuse_rnn_steps(shape, saved_values_of(shape.rule), {{"saved", op.saved}})) {
    return no;
  }
  if (auto no = refuse_rnn_vectors(gates_of(shape.rule) * units, {{"bias", op.bias}})) return no;
  if (auto no = refuse_rnn_vectors(3 * units, {{"peepholes", op.peepholes}})) return no;
  if ((op.peepholes || op.coupled) && shape.rule != RnnRule::kLstm) {
    return "only an LSTM has peepholes, or gates to couple";
  }
  if (!(op.clip >= 0)) return "the clip must not be negative";
  return refuse_rnn_states(shape, op.first, op.last);
}

void run(Context& context, const RnnSequence& op) {
  require("recurrent layer", refusal(op));
  launch_rnn(context, op.layer, rnn_shape(op.layer, op.gates), false, op.first, op.last,
             {.gates = rnn_steps(op.gates),
              .hidden = rnn_steps(op.out),
              .saved = rnn_steps(op.saved),
              .bias = address_if_given(op.bias),
              .peepholes = address_if_given(op.peepholes),
              .clip = op.clip,
              .usual = are_default(op.layer.activations) && !op.peepholes && !op.coupled &&
                       std::isinf(op.clip),
              .coupled = op.coupled,
              .quantise = op.quantise});
}

Refusal refusal(const RnnSequenceBackward& op) {
  const RnnShape shape = rnn_shape(op.layer, op.gates_gradient);
  if (auto no = refuse_rnn_layer(op.layer, shape)) return no;
  const auto [function, low, high] = op.layer.activations[1];
  const bool relu = shape.rule == RnnRule::kPlain && function == kernels::Function::kClamp &&
                    low == 0 && std::isinf(high);
  if (shape.rule == RnnRule::kGruResetFirst || !(relu || are_default(op.layer.activations))) {
    return "there is no gradient for these activations, or for a GRU that resets first";
  }
  if (op.products_gradient.has_value() != (shape.rule == RnnRule::kGru)) {
    return "just a GRU's products have a gradient of their own";
  }
  if (auto no = refuse_rnn_steps(
          shape, gates_of(shape.rule),
          {{"gates' gradient", op.gates_gradient}, {"products' gradient", op.products_gradient}})) {
    return no;
  }
  if (auto no = refuse_rnn_steps(shape, 1, {{"output's gradient", op.out_gradient}})) return no;
  if (auto no = refuse_rnn_steps(shape, saved_values_of(shape.rule), {{"saved", op.saved}})) {
    return no;
  }
  return refuse_rnn_states(shape, op.last_gradient, op.first_gradient);
}

void run(Context& context, const RnnSequenceBackward& op) {
  require("recurrent layer backward", refusal(op));
  launch_rnn(context, op.layer, rnn_shape(op.layer, op.gates_gradient), true, op.last_gradient,
             op.first_gradient,
             {.gates = rnn_steps(op.gates_gradient),
              .hidden_gates = rnn_steps(op.products_gradient),
              .hidden = rnn_steps(op.out_gradient),
              .saved = rnn_steps(op.saved),
              .usual = are_default(op.layer.activations)});
}

bool is_faster_whole(const runtime::DeviceInfo& card, const RnnShape& shape) {
  const auto real = [](int64_t count) { return static_cast<double>(count); };
  const double saved = real(saved_values_of(shape.rule) * shape.size * shape.directions) *
                       real(shape.sequences) * real(shape.steps);
  if (shape.size < 1 || shape.size > kMaxRnnSize || saved > 2e9) return false;
  if (saved == 0 || card.fma_per_second == 0 || card.bytes_per_second == 0) return true;
  const RnnPlan plan(card, shape, false);
  const double rate = kRnnEfficiency * card.fma_per_second;
  const double weights = real(gates_of(shape.rule) * shape.size * shape.size);
  const double reading = 4 * weights / (kRnnEfficiency * card.bytes_per_second);

  const double blocks = real(std::min(plan.teams, plan.teams_at_once) * plan.team_blocks);
  const double product = plan.instructions() * std::max(real(card.multiprocessors), blocks) / rate;
  const double beat = real(divide_up(plan.slices, plan.team_blocks)) * (kBeatSeconds + product) +
                      (plan.slices > 1 ? kMailSeconds : 0) +
                      (plan.streams ? reading * blocks / real(plan.team_blocks) : 0);
  const double round = 2 * kRnnLaunchSeconds + real(shape.steps * plan.beats_a_step) * beat;
  const double whole = 2 * reading * real(shape.directions) +
                       real(divide_up(plan.teams, plan.teams_at_once)) * round;

  const double step = real(2 * plan.beats_a_step) * kRnnLaunchSeconds +
                      std::max(reading, weights * real(shape.sequences) / rate);
  // The steps' outputs are joined afterwards.
  return whole <= kWholeFavour * (kRnnLaunchSeconds + real(shape.steps * shape.directions) * step);
}

}  // namespace oldflame::ops
