// The unary and binary functions of Map.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "ops/elementwise/map.hpp"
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

}  // namespace

void add_map_checks(std::vector<Check>& checks) {
  const auto add = [&](const char* name, Scope scope, auto check, auto... arguments) {
    checks.push_back({name, scope, [=](Lab& lab) { check(lab, arguments...); }});
  };
  add("unary functions, in vectors", Scope::kGgml, check_unary, 300);
  add("unary functions", Scope::kFull, check_unary, 301);
  add("binary functions F32, in vectors", Scope::kGgml, check_binary, DType::kF32, true);
  add("binary functions F16", Scope::kFull, check_binary, DType::kF16, false);
  add("binary functions BF16", Scope::kFull, check_binary, DType::kBF16, false);
}

}  // namespace oldflame::selftest
