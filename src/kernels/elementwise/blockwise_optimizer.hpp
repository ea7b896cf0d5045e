// Parameters of the kernel for the optimisers of bitsandbytes.
#pragma once

#include "../common/lines.hpp"

namespace oldflame::kernels {

// So many elements of a quantised state share a scale. A thread block takes them.
inline constexpr int kStateBlock = 256;
inline constexpr int kMostStates = 3;

// With a gradient g, each state s becomes keep * s + take * g, or take * g^2 if it is of squares.
enum class OptimizerRule : uint32_t {
  kMomentum,  // the update is state 0
  kLion,      // the sign of a second mixture of g and the old state 0
  kRmsProp,   // g / (sqrt(state 0) + epsilon), which is of squares
  // (state 0 * correction + state 2 * alpha) / (sqrt(state 1) * root_correction + epsilon), where
  // state 1 is of squares. Only AdEMAMix has a state 2.
  kAdam,
};

struct OptimizerState {
  Address values;          // floats or bytes; 0 if there is no such state
  Address scales, levels;  // 0 for floats
  float keep, take;
};

// parameter = parameter * shrink - rate * update, of g = gradient * gradient_scale + parameter *
// penalty.
struct BlockwiseOptimizerParams {
  Vector parameter, gradient;
  OptimizerState states[kMostStates];
  uint32_t count;
  OptimizerRule rule;
  float gradient_scale, penalty, shrink, rate;
  float correction, root_correction, alpha, epsilon;
  float lion_keep, lion_take;
};

}  // namespace oldflame::kernels
