// The activations, gated activations and arithmetic that language models use.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "ops/elementwise/pointwise.hpp"
#include "selftest/checks.hpp"

namespace oldflame::selftest {
namespace {

using ops::Function;

constexpr double kAlpha = -1.5;
constexpr double kBeta = 2.25;
constexpr double kGated = -3;  // what a gate multiplies

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double silu(double x) { return x * sigmoid(x); }
double gelu(double x) { return x / 2 * std::erfc(-x / std::numbers::sqrt2); }
double gelu_quick(double x) { return x * sigmoid(1.702 * x); }
double gelu_tanh(double x) {
  return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}
double clamped_swiglu(double x) {
  return std::min(x, kBeta) * sigmoid(kAlpha * std::min(x, kBeta)) * (1 - kBeta);
}

struct UnaryCase {
  Function function;
  double (*exact)(double x);
  std::array<double, 4> numbers = {};
  int slot = 0;  // the argument that is x
};

constexpr UnaryCase kUnaryCases[] = {
    {Function::kCopy, [](double x) { return x; }},
    {Function::kAddScaled, [](double x) { return x * kAlpha + kBeta; }, {kBeta, 0, kAlpha}, 1},
    {Function::kFclamp, [](double x) { return std::clamp(x, kAlpha, kBeta); }, {0, kAlpha, kBeta}},
    {Function::kNeg, [](double x) { return -x; }},
    {Function::kAbs, [](double x) { return std::abs(x); }},
    {Function::kSquare, [](double x) { return x * x; }},
    {Function::kSqrt, [](double x) { return std::sqrt(x); }},
    {Function::kExp, [](double x) { return std::exp(x); }},
    {Function::kTanh, [](double x) { return std::tanh(x); }},
    {Function::kSigmoid, sigmoid},
    {Function::kFmax, [](double x) { return std::max(x, 0.0); }},
    {Function::kSilu, silu},
    {Function::kGeluTanh, gelu_tanh},
    {Function::kGelu, gelu},
    {Function::kGeluQuick, gelu_quick},
    {Function::kSoftplus,
     [](double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); },
     {0, 1, 20}},
    {Function::kLog, [](double x) { return std::log(x); }},
    {Function::kSin, [](double x) { return std::sin(x); }},
    {Function::kCos, [](double x) { return std::cos(x); }},
    {Function::kReGlu, [](double x) { return std::max(x, 0.0) * kGated; }, {0, kGated}},
    {Function::kGeGlu, [](double x) { return gelu(x) * kGated; }, {0, kGated}},
    {Function::kGeGluTanh, [](double x) { return gelu_tanh(x) * kGated; }, {0, kGated}},
    {Function::kGeGluQuick, [](double x) { return gelu_quick(x) * kGated; }, {0, kGated}},
    {Function::kSwiGlu, [](double x) { return silu(x) * kGated; }, {0, kGated}},
    {Function::kSwiGluClamped, clamped_swiglu, {0, kGated, kAlpha, kBeta}},
};

struct BinaryCase {
  Function function;
  double (*exact)(double a, double b);
};

constexpr BinaryCase kBinaryCases[] = {
    {Function::kAdd, [](double a, double b) { return a + b; }},
    {Function::kSub, [](double a, double b) { return a - b; }},
    {Function::kMul, [](double a, double b) { return a * b; }},
    {Function::kDiv, [](double a, double b) { return a / b; }},
    {Function::kReGlu, [](double a, double b) { return std::max(a, 0.0) * b; }},
};

void check_unary(Lab& lab, int64_t length) {
  for (const auto& [function, exact, numbers, slot] : kUnaryCases) {
    Values values = lab.random(DType::kF32, {length}, 6).values;
    values[0] = 0;
    values[1] = 1e-3;
    if (function != Function::kExp) values[2] = 1e6;
    values[3] = -1e6;
    if (function == Function::kSqrt || function == Function::kLog) {
      for (double& x : values) x = std::abs(x);
    }
    const Array in = lab.given(DType::kF32, {length}, values);
    ops::Pointwise op = {function, in.tensor, {numbers[0], numbers[1], numbers[2], numbers[3]}};
    op.in.at(slot) = in.tensor;
    run(lab.context(), op);
    const Values actual = lab.values_of(in.tensor);
    for (int64_t i = 0; i < length; ++i) {
      // A few approximate instructions, and an exponent of size 8 that rounds.
      const double expected = exact(in.at(i));
      const double floor = std::min(std::abs(in.at(i)), 1.0);
      lab.expect(actual[i], expected, 12 * kEpsilon * (std::abs(expected) + floor));
    }
  }
}

// The first input is transposed unless `vectors`, and the second repeats along two axes.
void check_binary(Lab& lab, DType type, bool vectors) {
  const Array a = vectors ? lab.random(type, {24, 6, 5}) : lab.random(type, {6, 24, 5});
  const Array b = lab.random(DType::kF32, {12, 1, 5});
  for (const auto& [function, exact] : kBinaryCases) {
    const Tensor out = lab.blank(type, {24, 6, 5});
    run(lab.context(),
        ops::with_repeats(function, out, vectors ? a.tensor : a.tensor.transposed(0, 1), b.tensor));
    const Values actual = lab.values_of(out);
    for (int64_t n = 0; n < out.elements(); ++n) {
      const int64_t i = n % 24;
      const int64_t j = n / 24 % 6;
      const int64_t k = n / 24 / 6;
      const double expected = exact(vectors ? a.at(i, j, k) : a.at(j, i, k), b.at(i % 12, 0, k));
      lab.expect(actual[n], expected, epsilon_of(type) * (std::abs(expected) + 0x1p-14));
    }
  }
}

}  // namespace

void add_unary_binary_checks(std::vector<Check>& checks) {
  add_check(checks, "unary functions, in vectors", Scope::kGgml, check_unary, 300);
  add_check(checks, "unary functions", Scope::kFull, check_unary, 301);
  add_check(checks, "binary functions F32, in vectors", Scope::kGgml, check_binary, DType::kF32,
            true);
  add_check(checks, "binary functions F16", Scope::kFull, check_binary, DType::kF16, false);
  add_check(checks, "binary functions BF16", Scope::kFull, check_binary, DType::kBF16, false);
}

}  // namespace oldflame::selftest
