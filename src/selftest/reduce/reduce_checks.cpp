// Reductions and scans, along rows and across them, within a block and split over several.
#include <algorithm>
#include <cmath>

#include "ops/reduce/reduce.hpp"
#include "selftest/checks.hpp"

namespace oldflame::selftest {
namespace {

using ops::Reduction;

constexpr double kCheckedPower = 2.5;

double plainly_reduced(Reduction kind, std::span<const double> values) {
  const auto sum_of = [&](auto term) {
    double total = 0;
    for (const double x : values) total += term(x);
    return total;
  };
  const auto count = static_cast<double>(values.size());
  const double sum = sum_of([](double x) { return x; });
  switch (kind) {
    case Reduction::kMean: return sum / count;
    case Reduction::kMax: return std::ranges::max(values);
    case Reduction::kMin: return std::ranges::min(values);
    case Reduction::kCountNonzero: return sum_of([](double x) { return x != 0 ? 1 : 0; });
    case Reduction::kNorm:
      return std::pow(sum_of([](double x) { return std::pow(std::abs(x), kCheckedPower); }),
                      1 / kCheckedPower);
    case Reduction::kVariance:
      return sum_of([&](double x) { return std::pow(x - sum / count, 2); }) / (count - 1);
    case Reduction::kLogSumExp: return std::log(sum_of([](double x) { return std::exp(x); }));
    default: return sum;
  }
}

struct ReduceCase {
  Reduction kind;
  DType in, out;
};

// A matrix with `length` along the axis, and the values of one of its lines.
struct Lines {
  Lines(Lab& lab, DType type, int along, int64_t length, int64_t count)
      : axis(along),
        array(lab.random(type, {along == 0 ? length : count, along == 0 ? count : length}, 4)) {}

  Values line(const Values& all, int64_t which) const {
    const ops::Extents& n = array.tensor.extent;
    Values values(n[axis]);
    for (int64_t i = 0; i < n[axis]; ++i) {
      values[i] = all[axis == 0 ? which * n[0] + i : i * n[0] + which];
    }
    return values;
  }

  int axis;
  Array array;
};

// About twenty roundings lie on the way, of values up to the result or a sum of random terms.
double reduce_tolerance(const ReduceCase& c, double expected, int64_t length) {
  if (!is_real(c.out) || c.kind == Reduction::kMax || c.kind == Reduction::kMin) return 0;
  const double terms = c.kind == Reduction::kSum ? 4 * std::sqrt(length) : 1;
  return 20 * (c.out == DType::kF64 ? 0x1p-50 : kEpsilon) * (std::abs(expected) + terms);
}

void check_one_reduction(Lab& lab, const ReduceCase& c, int axis, int64_t length, int64_t count) {
  const Lines lines(lab, c.in, axis, length, count);
  const auto blank = [&](DType type) { return lab.blank(type, {1, count}).transposed(0, axis); };
  ops::Reduce op = {c.kind, blank(c.out), lines.array.tensor};
  op.power = kCheckedPower;
  op.correction = 1;
  if (c.kind == Reduction::kMax || c.kind == Reduction::kMin) op.indices = blank(DType::kI64);
  run(lab.context(), op);
  const Values actual = lab.values_of(*op.out);
  const Values indices = op.indices ? lab.values_of(*op.indices) : Values();
  for (int64_t k = 0; k < count; ++k) {
    const Values line = lines.line(lines.array.values, k);
    const double expected = plainly_reduced(c.kind, line);
    lab.expect(actual[k], expected, reduce_tolerance(c, expected, length));
    if (!op.indices) continue;
    lab.expect(indices[k], static_cast<double>(std::ranges::find(line, expected) - line.begin()),
               0);
  }
}

void check_reductions(Lab& lab) {
  using enum DType;
  using enum Reduction;
  constexpr auto kCases = std::to_array<ReduceCase>({{kMean, kBF16, kF32},
                                                     {kSumOfNumbers, kF16, kF32},
                                                     {kSum, kF64, kF64},
                                                     {kSum, kI8, kI64},
                                                     {kNorm, kF32, kF32},
                                                     {kNorm, kF64, kF64},
                                                     {kVariance, kF32, kF32},
                                                     {kVariance, kF64, kF64},
                                                     {kLogSumExp, kF32, kF32},
                                                     {kLogSumExp, kF64, kF64},
                                                     {kMax, kF16, kF16},
                                                     {kMin, kI64, kI64},
                                                     {kCountNonzero, kBool, kI32}});
  for (const ReduceCase& c : kCases) {
    check_one_reduction(lab, c, 0, 52, 5);
    check_one_reduction(lab, c, 1, 41, 3);
  }
  for (const ReduceCase& c : {ReduceCase{kSum, kF32, kF32}, {kMax, kI16, kI16}}) {
    check_one_reduction(lab, c, 0, 9001, 2);
    check_one_reduction(lab, c, 1, 300, 37);
  }
}

void check_common_reductions(Lab& lab) {
  using enum DType;
  check_one_reduction(lab, {Reduction::kSum, kF32, kF32}, 0, 9001, 2);
  check_one_reduction(lab, {Reduction::kMean, kF16, kF32}, 1, 41, 3);
  check_one_reduction(lab, {Reduction::kMax, kF32, kF32}, 0, 52, 5);
}

void check_one_scan(Lab& lab, const ReduceCase& c, int axis, int64_t length, int64_t count,
                    bool backwards_and_exclusive = false) {
  const Lines lines(lab, c.in, axis, length, count);
  const Tensor& in = lines.array.tensor;
  const Tensor out = lab.blank(c.out, {in.extent[0], in.extent[1]});
  run(lab.context(),
      ops::Scan{c.kind, out, in, axis, backwards_and_exclusive, backwards_and_exclusive});
  const Values all = lab.values_of(out);
  for (int64_t k = 0; k < count; ++k) {
    const Values line = lines.line(lines.array.values, k);
    const Values actual = lines.line(all, k);
    for (int64_t i = length - 1; i >= 0; i -= 1 + length / 64) {
      const std::span<const double> whole(line);
      const double expected = plainly_reduced(
          c.kind, backwards_and_exclusive ? whole.subspan(i + 1) : whole.first(i + 1));
      lab.expect(actual[i], expected, reduce_tolerance(c, expected, length));
    }
  }
}

void check_scans(Lab& lab) {
  using enum DType;
  using enum Reduction;
  constexpr auto kCases = std::to_array<ReduceCase>({{kSum, kF16, kF32},
                                                     {kSum, kF64, kF64},
                                                     {kSum, kI16, kI64},
                                                     {kLogSumExp, kF32, kF32},
                                                     {kLogSumExp, kF64, kF64},
                                                     {kMax, kF32, kF32},
                                                     {kMin, kF64, kF64},
                                                     {kCountNonzero, kBool, kI32}});
  for (const ReduceCase& c : kCases) {
    check_one_scan(lab, c, 0, 52, 3);
    check_one_scan(lab, c, 1, 21, 3);
  }
  check_one_scan(lab, {kSum, kF32, kF32}, 0, 9001, 1, true);
  check_one_scan(lab, {kSum, kI32, kI32}, 1, 300, 37);
}

}  // namespace

void add_reduce_checks(std::vector<Check>& checks) {
  checks.push_back({"sums, means and maxima", Scope::kQuick, check_common_reductions});
  checks.push_back({"reductions", Scope::kFull, check_reductions});
  checks.push_back({"scans", Scope::kFull, check_scans});
}

}  // namespace oldflame::selftest
