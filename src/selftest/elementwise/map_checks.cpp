// Elementwise functions, norms and rotary embedding.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "ops/elementwise/map.hpp"
#include "ops/norm/rms_norm.hpp"
#include "ops/rope/rope.hpp"
#include "selftest/checks.hpp"

namespace oldflame::selftest {
namespace {

using ops::Binary;
using ops::Unary;

constexpr float kAlpha = -1.5F;
constexpr float kBeta = 2.25F;
constexpr double kCap = 0.5;

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

double apply(Unary unary, double x) {
  switch (unary) {
    case Unary::kIdentity: return x;
    case Unary::kAffine: return x * kAlpha + kBeta;
    case Unary::kClamp: return std::clamp<double>(x, kAlpha, kBeta);
    case Unary::kNeg: return -x;
    case Unary::kAbs: return std::abs(x);
    case Unary::kSquare: return x * x;
    case Unary::kSqrt: return std::sqrt(x);
    case Unary::kExp: return std::exp(x);
    case Unary::kTanh: return std::tanh(x);
    case Unary::kSigmoid: return sigmoid(x);
    case Unary::kRelu: return std::max(x, 0.0);
    case Unary::kSilu: return x * sigmoid(x);
    case Unary::kGelu:
      return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
    case Unary::kGeluErf: return x / 2 * std::erfc(-x / std::numbers::sqrt2);
    case Unary::kGeluQuick: return x * sigmoid(1.702 * x);
    case Unary::kCappedSwish:
      return std::min<double>(x, kBeta) * sigmoid(kAlpha * std::min<double>(x, kBeta));
    case Unary::kSoftplus: return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x)));
    case Unary::kLog: return std::log(x);
    case Unary::kSin: return std::sin(x);
    case Unary::kCos: return std::cos(x);
  }
  return NAN;
}

double apply(Binary binary, double a, double b) {
  switch (binary) {
    case Binary::kNone: return a;
    case Binary::kAdd: return a + b;
    case Binary::kSub: return a - b;
    case Binary::kMul: return a * b;
    case Binary::kDiv: return a / b;
    case Binary::kMulCapped: return a * (1 + std::clamp(b, -kCap, kCap));
  }
  return NAN;
}

void check_unary(Lab& lab, int64_t length) {
  for (int index = 0; index <= static_cast<int>(Unary::kCos); ++index) {
    const auto unary = static_cast<Unary>(index);
    Values values = lab.random(DType::kF32, {length}, 6).values;
    values[0] = 0;
    values[1] = 1e-3;
    if (unary != Unary::kExp) values[2] = 1e6;
    values[3] = -1e6;
    if (unary == Unary::kSqrt || unary == Unary::kLog) {
      for (double& x : values) x = std::abs(x);
    }
    const bool is_wave = unary == Unary::kSin || unary == Unary::kCos;
    const Array in = lab.given(DType::kF32, {length}, values);
    run(lab.context(), ops::Map{in.tensor, in.tensor, {}, unary, Binary::kNone, kAlpha, kBeta});
    const Values actual = lab.values_of(in.tensor);
    for (int64_t i = 0; i < length; ++i) {
      // A few approximate instructions, and an exponent of size 8 that rounds.
      const double expected = apply(unary, in.at(i));
      // The error of the hardware's sine does not shrink with its argument.
      const double floor = is_wave ? 1 : std::min(std::abs(in.at(i)), 1.0);
      lab.expect(actual[i], expected, 12 * kEpsilon * (std::abs(expected) + floor));
    }
  }
}

// The first input is transposed unless `vectors`, and the second repeats along two axes.
void check_binary(Lab& lab, DType type, bool vectors) {
  const Array a = vectors ? lab.random(type, {24, 6, 5}) : lab.random(type, {6, 24, 5});
  const Array b = lab.random(DType::kF32, {12, 1, 5});
  for (const Binary binary :
       {Binary::kAdd, Binary::kSub, Binary::kMul, Binary::kDiv, Binary::kMulCapped}) {
    const Tensor out = lab.blank(type, {24, 6, 5});
    run(lab.context(), ops::Map{out, vectors ? a.tensor : a.tensor.transposed(0, 1), b.tensor,
                                Unary::kNeg, binary, 0, kCap});
    const Values actual = lab.values_of(out);
    for (int64_t n = 0; n < out.elements(); ++n) {
      const int64_t i = n % 24;
      const int64_t j = n / 24 % 6;
      const int64_t k = n / 24 / 6;
      const double expected =
          apply(binary, vectors ? -a.at(i, j, k) : -a.at(j, i, k), b.at(i % 12, 0, k));
      lab.expect(actual[n], expected, epsilon_of(type) * (std::abs(expected) + 0x1p-14));
    }
  }
}

// Layer norm gets a weight, a bias and a large mean; RMS norm gets large values.
void check_norm(Lab& lab, int64_t length, bool centre) {
  constexpr int64_t kRows = 3;
  constexpr float kNormEpsilon = 1e-3F;
  constexpr double kMean = 8;
  Values values = lab.random(DType::kF32, {length, kRows}, centre ? 1 : 1e6).values;
  for (double& value : values) value += centre ? kMean : 0;
  const Array in = lab.given(DType::kF32, {length, kRows}, values);
  const Array weight = lab.random(DType::kF32, {length});
  const Array bias = lab.random(DType::kF32, {length});
  ops::Norm op = {lab.blank(DType::kF32, {length, kRows}), in.tensor, kNormEpsilon, centre};
  if (centre) op = {op.out, op.in, kNormEpsilon, centre, weight.tensor, bias.tensor};
  run(lab.context(), op);

  const Values actual = lab.values_of(op.out);
  const auto count = static_cast<double>(length);
  for (int64_t row = 0; row < kRows; ++row) {
    double mean = 0;
    double variance = 0;
    for (int64_t i = 0; centre && i < length; ++i) mean += in.at(i, row) / count;
    for (int64_t i = 0; i < length; ++i) variance += std::pow(in.at(i, row) - mean, 2) / count;
    for (int64_t i = 0; i < length; ++i) {
      const double normal = (in.at(i, row) - mean) / std::sqrt(variance + kNormEpsilon);
      lab.expect(actual[row * length + i], centre ? normal * weight.at(i) + bias.at(i) : normal,
                 8 * kEpsilon * (1 + mean));
    }
  }
}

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

}  // namespace

void add_pointwise_checks(std::vector<Check>& checks) {
  const auto add = [&](const char* name, Scope scope, auto check, auto... arguments) {
    checks.push_back({name, scope, [=](Lab& lab) { check(lab, arguments...); }});
  };
  add("unary functions, in vectors", Scope::kGgml, check_unary, 300);
  add("unary functions", Scope::kFull, check_unary, 301);
  add("binary functions F32, in vectors", Scope::kGgml, check_binary, DType::kF32, true);
  add("binary functions F16", Scope::kFull, check_binary, DType::kF16, false);
  add("binary functions BF16", Scope::kFull, check_binary, DType::kBF16, false);
  add("RMS norm 896", Scope::kGgml, check_norm, 896, false);
  add("RMS norm 5", Scope::kFull, check_norm, 5, false);
  add("layer norm 5001", Scope::kFull, check_norm, 5001, true);
  add("rope F32", Scope::kGgml, check_rope, DType::kF32, false, true);
  add("rope F32, split halves with YaRN", Scope::kFull, check_rope, DType::kF32, true, true);
  add("rope F32, YaRN with exact bounds", Scope::kFull, check_rope, DType::kF32, true, false);
  add("rope F16", Scope::kFull, check_rope, DType::kF16, false, true);
}

}  // namespace oldflame::selftest
