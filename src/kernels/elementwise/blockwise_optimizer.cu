// A step of one of the optimisers of bitsandbytes. States of 8 bits are dequantised, updated and
// quantised again in registers.
#include "../common/chunk.cuh"
#include "../qgemm/nearest_level.cuh"
#include "blockwise_optimizer.hpp"

namespace oldflame::kernels {

static_assert(kStateBlock == kByteLevels);

DEVICE float read_state(const OptimizerState& state, uint32_t index) {
  if (state.values == 0) return 0;
  if (state.scales == 0) return load<float>(state.values + 4ULL * index);
  return rounded_product(fetch_float(state.levels + 4 * load<uint8_t>(state.values + index)),
                         load<float>(state.scales + index / kStateBlock * 4));
}

// The whole block calls it. Threads that are past the end give 0.
DEVICE void write_state(const OptimizerState& state, uint32_t index, bool exists, float value) {
  static SHARED LevelBounds bounds;
  if (state.values == 0) return;
  if (state.scales == 0) {
    if (exists) store(state.values + 4ULL * index, value);
    return;
  }
  sync_block();
  bounds.fill(kByteLevels, [&](uint32_t i) INLINED { return fetch_float(state.levels + 4 * i); });
  const float greatest = reduce_block<MaxOrNaN>(abs(value));
  if (thread_index() == 0) store(state.scales + index / kStateBlock * 4, greatest);
  const uint32_t code = bounds.nearest<kByteLevels>(value * inverse_of_greatest(greatest));
  if (exists) store<uint8_t>(state.values + index, code);
}

// Advances the states, and returns the update.
DEVICE float apply_rule(const BlockwiseOptimizerParams& p, float g, float (&states)[kMostStates]) {
  const float blend = fma(states[0], p.lion_keep, g * p.lion_take);
  UNROLL for (int i = 0; i < kMostStates; ++i) {
    const bool of_squares = i == 1 || p.rule == OptimizerRule::kRmsProp;
    const float taken = p.states[i].take * g;
    states[i] = fma(states[i], p.states[i].keep, of_squares ? taken * g : taken);
  }
  if (p.rule == OptimizerRule::kMomentum) return states[0];
  if (p.rule == OptimizerRule::kLion) return blend > 0 ? 1 : blend < 0 ? -1 : blend;
  const bool is_adam = p.rule == OptimizerRule::kAdam;
  const float direction = is_adam ? fma(states[0], p.correction, states[2] * p.alpha) : g;
  return direction / fma(sqrt(is_adam ? states[1] : states[0]), p.root_correction, p.epsilon);
}

KERNEL(kStateBlock, 4) step(BlockwiseOptimizerParams p, uint32_t first_block) {
  const uint32_t index = grid_thread_index(first_block);
  const bool exists = index < p.count;
  float states[kMostStates] = {};
  if (exists) {
    UNROLL for (int i = 0; i < kMostStates; ++i)
      states[i] = read_state(p.states[i], index);
    const float parameter = element_of<float>(p.parameter, index);
    float g = element_of<float>(p.gradient, index) * p.gradient_scale;
    if (p.penalty != 0) g = fma(parameter, p.penalty, g);
    set_element(p.parameter, index, fma(apply_rule(p, g, states), -p.rate, parameter * p.shrink));
  }
  UNROLL for (int i = 0; i < kMostStates; ++i)
    write_state(p.states[i], index, exists, states[i]);
}

}  // namespace oldflame::kernels
