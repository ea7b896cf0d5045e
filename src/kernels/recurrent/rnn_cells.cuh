// What one unit of one sequence does between the products of rnn_sequence.cu, forwards and
// backwards. A cell has:
//
//   fetch(unit, beat)               which starts the loads that the beat needs;
//   update(unit, beat, sums, send)  which takes the unit's products from sums(), and calls
//                                   send(index, value) with its elements of the next vector;
//   hidden and memory               which it carries from beat to beat.
//
// Beat 0 has no product.
#pragma once

#include "../common/math.cuh"
#include "rnn_sequence.hpp"

namespace oldflame::kernels {

struct RnnUnit {
  // Of the step that is `step` after this launch's first.
  DEVICE uint32_t time_of(const RnnSequenceParams& p, uint32_t step) const {
    step += p.steps_done;
    return (direction != 0) != p.reverse ? p.steps - 1 - step : step;
  }
  DEVICE Address in(const RnnSteps& steps, uint32_t time) const {
    return steps.data + 4ULL * (index + sequence * steps.sequence_stride +
                                time * steps.step_stride + direction * steps.direction_stride);
  }
  DEVICE uint64_t state_offset(const RnnSequenceParams& p) const {
    return 4ULL * ((direction * p.sequences + sequence) * p.size + index);
  }

  uint32_t index, sequence, direction, length;
};

DEVICE Address gate_at(const RnnSequenceParams& p, Address first, int gate) {
  return first + 4ULL * (gate * p.size);
}

// Zeros past `count`.
DEVICE Float4 fetch_gates(const RnnSequenceParams& p, Address first, uint32_t count) {
  Float4 gates = {};
  UNROLL for (uint32_t i = 0; i < 4; ++i) {
    if (i < count) gates[i] = fetch_float(gate_at(p, first, i));
  }
  return gates;
}

DEVICE void store_gates(const RnnSequenceParams& p, Address first, Float4 gates) {
  UNROLL for (uint32_t i = 0; i < 4; ++i) {
    if (i < p.gate_count) store(gate_at(p, first, i), gates[i]);
  }
}

class ForwardCell {
 public:
  DEVICE explicit ForwardCell(const RnnSequenceParams& p) : p_(p) {}

  DEVICE void fetch(const RnnUnit& unit, uint32_t beat) {
    if (beat == 0) return;
    inputs_ = fetch_gates(p_, unit.in(p_.gates, time_of(unit, beat)), p_.gate_count);
  }

  template <typename Sums, typename Send>
  DEVICE void update(const RnnUnit& unit, uint32_t beat, Sums sums, Send send) {
    if (beat == 0) return send(unit.index, hidden);
    const uint32_t first = unit.direction * p_.gate_count * p_.size + unit.index;
    Float4 products = fetch_gates(p_, p_.bias + 4ULL * first, p_.bias != 0 ? p_.gate_count : 0);
    products += sums();
    const Step step =
        p_.usual ? take_step<true>(unit, beat, products) : take_step<false>(unit, beat, products);
    if (is_halfway(beat)) {
      memory = step.memory;
      return send(unit.index, step.hidden);
    }
    const uint32_t time = time_of(unit, beat);
    const bool live = time < unit.length;
    const float previous = hidden;
    if (live) {
      hidden = step.hidden;
      memory = step.memory;
    }
    send(unit.index, hidden);
    if (p_.hidden.data != 0) store(unit.in(p_.hidden, time), live ? hidden : 0);
    if (p_.saved.data == 0) return;
    const Address saved = unit.in(p_.saved, time);
    store(saved, previous);
    store_gates(p_, gate_at(p_, saved, 1), step.gates);
    if (p_.rule != RnnRule::kPlain) store(gate_at(p_, saved, p_.gate_count + 1), step.last_saved);
  }

  float hidden = 0, memory = 0;

 private:
  struct Step {
    float hidden, memory;
    Float4 gates;
    float last_saved;
  };

  // A GRU that resets first takes two beats a step. Between them, `memory` holds its update gate.
  DEVICE bool is_halfway(uint32_t beat) const {
    return p_.rule == RnnRule::kGruResetFirst && beat % 2 != 0;
  }
  DEVICE uint32_t time_of(const RnnUnit& unit, uint32_t beat) const {
    return unit.time_of(p_, (beat - 1) >> int{p_.rule == RnnRule::kGruResetFirst});
  }

  // A NaN stays one.
  static DEVICE float clamp(float x, float low, float high) {
    return x < low ? low : x > high ? high : x;
  }

  template <bool kUsual, int kWhich>
  DEVICE float activate(float x) const {
    if (kUsual) return kWhich == 0 ? sigmoid(x) : tanh(x);
    const auto [function, alpha, beta] = p_.activations[kWhich];
    if (kWhich < 2) x = clamp(x, -p_.clip, p_.clip);
    if (function == Function::kSigmoid) return sigmoid(x);
    if (function == Function::kTanh) return tanh(x);
    if (function == Function::kLeakyRelu) return x > 0 ? x : alpha * x;
    return function == Function::kClamp ? clamp(x, alpha, beta) : clamp(fma(x, alpha, beta), 0, 1);
  }

  template <bool kUsual>
  DEVICE Step take_step(const RnnUnit& unit, uint32_t beat, Float4 products) const {
    const auto gate = [&](float x) INLINED { return activate<kUsual, 0>(x); };
    const auto squash = [&](float x) INLINED { return activate<kUsual, 1>(x); };
    Float4 x = inputs_ + products;
    if (p_.rule == RnnRule::kLstm) {
      const bool peeps = !kUsual && p_.peepholes != 0;
      Float4 peepholes = {};
      if (peeps) {
        const uint32_t first = unit.direction * 3 * p_.size + unit.index;
        peepholes = fetch_gates(p_, p_.peepholes + 4ULL * first, 3);
        x.xy += peepholes.xz * memory;
      }
      const float input = gate(x.x);
      const float forget = !kUsual && p_.coupled ? 1 - input : gate(x.y);
      const float candidate = squash(x.z);
      const float next = fma(forget, memory, input * candidate);
      const float output = gate(peeps ? fma(peepholes.y, next, x.w) : x.w);
      return {output * activate<kUsual, 2>(next), next, {input, forget, candidate, output}, memory};
    }
    if (p_.rule == RnnRule::kPlain) {
      const float next = squash(x.x);
      return {next, 0, next, 0};
    }
    const bool resets_after = p_.rule == RnnRule::kGru;
    const float reset = gate(x.x);
    const float fresh = gate(x.y);
    if (is_halfway(beat)) return {reset * hidden, fresh, 0, 0};
    const float update = resets_after ? fresh : memory;
    const float candidate = squash(resets_after ? fma(reset, products.z, inputs_.z) : x.z);
    return {
        fma(update, hidden - candidate, candidate), 0, {reset, update, candidate, 0}, products.z};
  }

  const RnnSequenceParams& p_;
  Float4 inputs_ = {};
};

// The last beat only adds its product to the first state's gradient.
class BackwardCell {
 public:
  DEVICE explicit BackwardCell(const RnnSequenceParams& p) : p_(p) {}

  DEVICE void fetch(const RnnUnit& unit, uint32_t beat) {
    if (beat == p_.beats) return;
    const uint32_t time = unit.time_of(p_, beat);
    const Address saved = unit.in(p_.saved, time);
    const bool lstm = p_.rule == RnnRule::kLstm;
    saved_ = fetch_gates(p_, gate_at(p_, saved, 1), p_.rule == RnnRule::kPlain ? 1 : 4);
    previous_ = fetch_float(gate_at(p_, saved, lstm ? 5 : 0));
    if (p_.hidden.data != 0) of_output_ = fetch_float(unit.in(p_.hidden, time));
  }

  template <typename Sums, typename Send>
  DEVICE void update(const RnnUnit& unit, uint32_t beat, Sums sums, Send send) {
    if (beat > 0) hidden += sums().x;
    if (beat == p_.beats) return;
    const uint32_t time = unit.time_of(p_, beat);
    Float4 of_inputs = {}, of_products = {};
    if (time < unit.length) {
      of_inputs = of_products = go_back(hidden + of_output_);
      if (p_.rule == RnnRule::kGru) of_products.z *= saved_.x;
    }
    UNROLL for (uint32_t i = 0; i < 4; ++i) {
      if (i < p_.gate_count) send(i * p_.size + unit.index, of_products[i]);
    }
    store_gates(p_, unit.in(p_.gates, time), of_inputs);
    if (p_.hidden_gates.data != 0) store_gates(p_, unit.in(p_.hidden_gates, time), of_products);
  }

  float hidden = 0, memory = 0;

 private:
  // Gives the gates' gradients, and leaves what reaches the previous states past the product.
  DEVICE Float4 go_back(float of_hidden) {
    const auto slope = [](float sigmoid) INLINED { return sigmoid * (1 - sigmoid); };
    const float first = saved_.x, second = saved_.y, candidate = saved_.z;
    const float candidate_slope = 1 - candidate * candidate;
    hidden = 0;
    if (p_.rule == RnnRule::kLstm) {
      const float squashed = tanh(fma(second, previous_, first * candidate));
      const float of_memory = memory + of_hidden * saved_.w * (1 - squashed * squashed);
      memory = of_memory * second;
      return {of_memory * candidate * slope(first), of_memory * previous_ * slope(second),
              of_memory * first * candidate_slope, of_hidden * squashed * slope(saved_.w)};
    }
    if (p_.rule == RnnRule::kPlain) {
      return p_.usual ? of_hidden * (1 - first * first) : first <= 0 ? 0 : of_hidden;
    }
    hidden = of_hidden * second;
    const float of_candidate = of_hidden * (1 - second) * candidate_slope;
    return {of_candidate * saved_.w * slope(first),
            of_hidden * (previous_ - candidate) * slope(second), of_candidate, 0};
  }

  const RnnSequenceParams& p_;
  Float4 saved_ = {};
  float previous_ = 0, of_output_ = 0;
};

}  // namespace oldflame::kernels
