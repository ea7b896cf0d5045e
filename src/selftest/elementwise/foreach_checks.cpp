// The foreach operators and the fused optimiser step.
#include <cmath>
#include <numeric>

#include "ops/elementwise/foreach.hpp"
#include "selftest/checks.hpp"

namespace oldflame::selftest {
namespace {

// Slices of one array, for two launches: of several blocks, empty, ragged and unaligned.
ops::Tensors slices_of(const Tensor& whole) {
  ops::Tensors slices = {whole.slice(0, 0, 4101), whole.slice(0, 4101, 0)};
  for (int64_t first = 4101; first < whole.extent[0]; first += 5) {
    slices.push_back(whole.slice(0, first, 5));
  }
  return slices;
}

constexpr int64_t kListElements = 4101 + 5 * 64;

void check_foreach_map(Lab& lab) {
  const Array a = lab.random(DType::kF16, {kListElements});
  const Array b = lab.random(DType::kF16, {kListElements});
  const Tensor out = lab.blank(DType::kF32, {kListElements});
  std::vector<float> factors(66);
  std::iota(factors.begin(), factors.end(), 1.F);
  run(lab.context(), ops::ForeachMap{ops::Function::kAddScaled,
                                     slices_of(out),
                                     {slices_of(a.tensor), slices_of(b.tensor), factors}});
  const Values actual = lab.values_of(out);
  for (int64_t i = 0; i < kListElements; ++i) {
    const double exact = a.at(i) + b.at(i) * factors[i < 4101 ? 0 : 2 + (i - 4101) / 5];
    lab.expect(actual[i], exact, kEpsilon * std::abs(exact));
  }
}

void check_foreach_norm(Lab& lab) {
  const Array in = lab.random(DType::kF32, {4101 + 5});
  const Tensor out = lab.blank(DType::kF32, {3});
  run(lab.context(), ops::ForeachNorm{out, slices_of(in.tensor)});
  Values squares(3);
  for (int64_t i = 0; i < 4101 + 5; ++i) squares[i < 4101 ? 0 : 2] += in.at(i) * in.at(i);
  const Values actual = lab.values_of(out);
  // A sum passes through about 26 roundings of half a step, and the root halves their effect.
  for (size_t i = 0; i < 3; ++i) {
    lab.expect(actual[i], std::sqrt(squares[i]), 8 * kEpsilon * std::sqrt(squares[i]));
  }
}

void check_adamw(Lab& lab) {
  constexpr int64_t kCount = 70;
  const auto random = [&] { return lab.random(DType::kF32, {kCount}); };
  const Array weights = random(), gradients = random(), momenta = random();
  const Array squares = lab.given(DType::kF32, {kCount}, Values(kCount, 0.5));
  run(lab.context(), ops::OptimiserStep{.settings = {.method = ops::Optimiser::kAdamW,
                                                     .rate = 0.1,
                                                     .weight_decay = 0.2,
                                                     .momentum = 0.9,
                                                     .second_beta = 0.999,
                                                     .epsilon = 0.01},
                                        .weights = {weights.tensor},
                                        .gradients = {gradients.tensor},
                                        .momenta = {momenta.tensor},
                                        .squares = {squares.tensor},
                                        .steps = {lab.given(DType::kF32, {1}, {3}).tensor}});
  const Values actual = lab.values_of(weights.tensor), stored = lab.values_of(momenta.tensor);
  for (int64_t i = 0; i < kCount; ++i) {
    const double g = gradients.at(i), momentum = 0.9 * momenta.at(i) + 0.1 * g;
    const double root = std::sqrt((0.999 * 0.5 + 0.001 * g * g) / (1 - std::pow(0.999, 3)));
    lab.expect(stored[i], momentum, 2 * kEpsilon);
    lab.expect(actual[i], 0.98 * weights.at(i) - 0.1 * momentum / (1 - 0.729) / (root + 0.01),
               2 * kEpsilon);
  }
}

}  // namespace

void add_foreach_checks(std::vector<Check>& checks) {
  checks.push_back({"foreach function", Scope::kFull, check_foreach_map});
  checks.push_back({"foreach norm", Scope::kFull, check_foreach_norm});
  checks.push_back({"a step of AdamW", Scope::kFull, check_adamw});
}

}  // namespace oldflame::selftest
