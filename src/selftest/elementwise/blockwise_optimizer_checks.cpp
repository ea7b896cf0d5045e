#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "selftest/checks.hpp"
#include "selftest/qgemm/blockwise_checks.hpp"
#include "selftest/support.hpp"

namespace oldflame::selftest {
namespace {

using Optimizer = ops::BlockwiseOptimizer;

constexpr int64_t kOptimizedCount = 300;
constexpr int64_t kOptimizedBlock = 256;

// A random state on the card, and its values. Squares are at least 1/8, which bounds the update.
struct StateSample {
  StateSample(Lab& lab, bool of_squares, bool quantised) {
    const Array table = crowded_levels(lab, !of_squares);
    const Array scales = lab.given(DType::kF32, {2}, {1, 1.5});
    Values codes(kOptimizedCount);
    for (int64_t i = 0; i < kOptimizedCount; ++i) {
      const auto code = static_cast<int>(lab.random()() % 256 | (of_squares ? 128 : 0));
      codes[i] = code;
      values.push_back(static_cast<float>(table.at(code) * scales.at(i / kOptimizedBlock)));
    }
    levels = table.values;
    if (quantised) {
      state = {lab.given(DType::kU8, {kOptimizedCount}, codes).tensor, scales.tensor, table.tensor};
    } else {
      state = {lab.given(DType::kF32, {kOptimizedCount}, values).tensor};
    }
  }

  // Holds the card's to `values`.
  void compare(Lab& lab) const {
    constexpr double kError = 8 * kEpsilon;  // a few roundings of numbers below 4
    const Values actual = lab.values_of(state.values);
    const Values scales = state.scales ? lab.values_of(*state.scales) : Values();
    Values greatest(scales.size());
    for (int64_t i = 0; i < kOptimizedCount; ++i) {
      if (!state.scales) {
        lab.expect(actual[i], values[i], kError);
        continue;
      }
      const int64_t block = i / kOptimizedBlock;
      greatest[block] = std::max(greatest[block], std::abs(values[i]));
      expect_nearest(lab, levels, actual[i], values[i] / scales[block], 2 * kError);
    }
    for (size_t i = 0; i < scales.size(); ++i) lab.expect(scales[i], greatest[i], kError);
  }

  Optimizer::State state;
  Values values, levels;
};

// Advances element `i` of each state, and returns the new parameter.
double optimized(const Optimizer& op, double parameter, double gradient,
                 std::vector<StateSample>& states, int64_t i) {
  const auto [beta1, beta2, beta3] = op.betas;
  const double g = gradient * op.gradient_scale;
  const double penalised = g + op.weight_decay * parameter;
  const double shrunk = parameter * (1 - op.rate * op.weight_decay);
  double& first = states[0].values[i];
  if (op.kind == Optimizer::kMomentum) {
    first = beta1 * first + penalised;
    return parameter - op.rate * first;
  }
  if (op.kind == Optimizer::kLion) {
    const double sign = std::copysign(1, std::lerp(g, first, beta1));
    first = std::lerp(g, first, beta2);
    return shrunk - op.rate * sign;
  }
  if (states.size() == 1) {
    const double square = penalised * penalised;
    first = op.kind == Optimizer::kAdagrad ? first + square : std::lerp(square, first, beta1);
    return parameter - op.rate * penalised / (std::sqrt(first) + op.epsilon);
  }
  first = std::lerp(g, first, beta1);
  const double squares = states[1].values[i] = std::lerp(g * g, states[1].values[i], beta2);
  double direction = first / (1 - std::pow(beta1, op.step));
  if (op.kind == Optimizer::kAdemamix) {
    states[2].values[i] = std::lerp(g, states[2].values[i], beta3);
    direction += op.alpha * states[2].values[i];
  }
  const double spread = std::sqrt(squares / (1 - std::pow(beta2, op.step)));
  return shrunk - op.rate * direction / (spread + op.epsilon);
}

void check_optimizer(Lab& lab, Optimizer::Kind kind, DType type, bool quantised) {
  const Array parameter = lab.random(type, {kOptimizedCount});
  const Array gradient = lab.random(type, {kOptimizedCount});
  Optimizer op = {.kind = kind,
                  .parameter = parameter.tensor,
                  .gradient = gradient.tensor,
                  .step = 3,
                  .rate = 0.1,
                  .betas = {0.8, 0.9, 0.95},
                  .alpha = 2,
                  .epsilon = 0.01,
                  .weight_decay = 0.3,
                  .gradient_scale = 0.7};
  const bool starts_with_squares = kind == Optimizer::kRmsProp || kind == Optimizer::kAdagrad;
  std::vector<StateSample> states;
  for (size_t i = 0; i < ops::states_of(kind); ++i) {
    op.states.push_back(states.emplace_back(lab, i == 1 || starts_with_squares, quantised).state);
  }
  run(lab.context(), op);
  const Values actual = lab.values_of(op.parameter);
  for (int64_t i = 0; i < kOptimizedCount; ++i) {
    const double expected = optimized(op, parameter.at(i), gradient.at(i), states, i);
    lab.expect(actual[i], expected, 8 * kEpsilon + epsilon_of(type) / 2 * std::abs(expected));
  }
  for (const StateSample& state : states) state.compare(lab);
}

}  // namespace

Check optimizer_check(Optimizer::Kind kind, DType type, bool quantised) {
  constexpr std::array kNames = {"momentum", "Lion", "RMSprop", "Adagrad", "Adam", "AdEMAMix"};
  return {fmt::format("{}-bit {}, {}", quantised ? 8 : 32, kNames.at(kind), ops::name_of(type)),
          Scope::kFull, [=](Lab& lab) { check_optimizer(lab, kind, type, quantised); }};
}

void add_blockwise_optimizer_checks(std::vector<Check>& checks) {
  using enum Optimizer::Kind;
  for (const Optimizer::Kind kind : {kMomentum, kLion, kRmsProp, kAdagrad, kAdam, kAdemamix}) {
    checks.push_back(optimizer_check(kind, DType::kF32, kind == kAdemamix));
  }
  checks.push_back(optimizer_check(kAdam, DType::kBF16, true));
  checks.push_back(optimizer_check(kRmsProp, DType::kF16, true));
}

}  // namespace oldflame::selftest
