// Rotary position embedding (RoPE): plain, with YaRN, and from tables of cosines and sines.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "ops/rope/rope.hpp"
#include "ops/rope/rope_table.hpp"
#include "selftest/checks.hpp"

namespace oldflame::selftest {
namespace {

// The angle of one pair. YaRN leaves fast pairs as they were trained, slows the slow ones by the
// frequency scale, and blends those between.
double rope_angle(const ops::Rope& op, double position, double pair, double factor) {
  const double trained = position * std::pow(op.base, -2 * pair / op.rotated) / factor;
  if (op.extrapolation == 0) return trained * op.frequency_scale;
  const auto pair_turning = [&](double turns) {
    return op.rotated / 2.0 * std::log(op.original_context / turns / 2 / std::numbers::pi) /
           std::log(op.base);
  };
  double low = pair_turning(op.beta_fast);
  double high = pair_turning(op.beta_slow);
  if (op.whole_bounds) {
    low = std::floor(low);
    high = std::ceil(high);
  }
  const double slowed = std::clamp((pair - low) / (high - low), 0.0, 1.0);
  return std::lerp(trained, trained * op.frequency_scale, slowed);
}

void check_rope(Lab& lab, DType type, bool split_halves, bool whole_bounds) {
  constexpr int64_t kSize = 80;
  constexpr int64_t kHeads = 3;
  const Array in = lab.random(type, {kSize, kHeads, 4});
  const Array positions = lab.given(DType::kI32, {4}, {0, 7, -300, 100000});
  Values factors(kSize / 2);
  for (size_t i = 0; i < factors.size(); ++i) factors[i] = 1 + static_cast<double>(i) / 8;
  ops::Rope op = {in.tensor, in.tensor, positions.tensor, {}, 64, split_halves};
  double magnitude = 1;
  if (split_halves) {
    op.frequency_factors = lab.given(DType::kF32, {kSize / 2}, factors).tensor;
    op.frequency_scale = 0.25F;
    op.attention_factor = 0.75F;
    op.extrapolation = 1;
    op.original_context = 4096;
    op.whole_bounds = whole_bounds;
    magnitude = 0.75 * (1 + 0.1 * std::log(4));
  }
  run(lab.context(), op);

  const Values actual = lab.values_of(in.tensor);
  for (int64_t row = 0; row < in.tensor.rows(); ++row) {
    const double* const out = &actual[row * kSize];
    for (int64_t pair = 0; pair < op.rotated / 2; ++pair) {
      const double angle = rope_angle(op, positions.at(row / kHeads), static_cast<double>(pair),
                                      split_halves ? factors[pair] : 1);
      const int64_t i = split_halves ? pair : 2 * pair;
      const int64_t j = i + (split_halves ? op.rotated / 2 : 1);
      const double c = std::cos(angle) * magnitude;
      const double s = std::sin(angle) * magnitude;
      // The angle is an FP32 product of approximate powers; the hardware's sine adds 2^-20.
      const double tolerance = 8 * kEpsilon * (std::abs(angle) + 2) + epsilon_of(type);
      lab.expect(out[i], in.at(i, row) * c - in.at(j, row) * s, tolerance);
      lab.expect(out[j], in.at(i, row) * s + in.at(j, row) * c, tolerance);
    }
    for (int64_t i = op.rotated; i < kSize; ++i) lab.expect(out[i], in.at(i, row), 0);
  }
}

void check_rope_by_table(Lab& lab) {
  constexpr int64_t kPairs = 4;
  const Array in = lab.random(DType::kF16, {10, 3, 2});
  const Array cosines = lab.random(DType::kF32, {kPairs, 5}),
              sines = lab.random(DType::kF32, {kPairs, 5});
  const Array positions = lab.given(DType::kI32, {1, 3}, {2, 0, -1});
  for (const bool interleaved : {false, true}) {
    const Tensor out = lab.blank(DType::kF32, {10, 3, 2});
    run(lab.context(), ops::RopeByTable{out, in.tensor, cosines.tensor, sines.tensor,
                                        positions.tensor, interleaved});
    const Array actual = {out, lab.values_of(out)};
    for (int64_t row = 0; row < 6; ++row) {
      const int64_t place = std::array{2, 0, 4}[row % 3];
      for (int64_t pair = 0; pair < kPairs; ++pair) {
        const int64_t i = interleaved ? 2 * pair : pair, j = i + (interleaved ? 1 : kPairs);
        const double cosine = cosines.at(pair, place), sine = sines.at(pair, place);
        lab.expect(actual.at(i, row), in.at(i, row) * cosine - in.at(j, row) * sine, 4 * kEpsilon);
        lab.expect(actual.at(j, row), in.at(j, row) * cosine + in.at(i, row) * sine, 4 * kEpsilon);
      }
      lab.expect(actual.at(9, row), in.at(9, row), 0);
    }
  }
}

}  // namespace

void add_rope_checks(std::vector<Check>& checks) {
  add_check(checks, "rope F32", Scope::kGgml, check_rope, DType::kF32, false, true);
  add_check(checks, "rope F32, split halves with YaRN", Scope::kFull, check_rope, DType::kF32, true,
            true);
  add_check(checks, "rope F32, YaRN with exact bounds", Scope::kFull, check_rope, DType::kF32, true,
            false);
  add_check(checks, "rope F16", Scope::kFull, check_rope, DType::kF16, false, true);
}

void add_rope_table_checks(std::vector<Check>& checks) {
  checks.push_back({"rope by table", Scope::kFull, check_rope_by_table});
}

}  // namespace oldflame::selftest
