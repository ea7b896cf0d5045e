#include "selftest/gemm/gemm_checks.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

namespace oldflame::selftest {
namespace product_cases {

using ops::Activation;
using Position = std::array<int64_t, 5>;

// Random values, seen through a view in which `fastest` is the axis that varies fastest in memory.
class Laid {
 public:
  Laid(Lab& lab, DType type, const Position& extents, int fastest = 0)
      : array_(lab.random(
            type, {std::reduce(extents.begin(), extents.end(), int64_t{1}, std::multiplies<>())},
            is_real(type) ? 1 : 100)),
        view_(array_.tensor) {
    int64_t step = 1;
    for (int i = -1; i < 5; ++i) {
      const int axis = i < 0 ? fastest : i;
      if (i == fastest) continue;
      steps_[axis] = extents[axis] == 1 ? 0 : step;
      view_.extent[axis] = extents[axis];
      view_.stride[axis] = step * array_.tensor.stride[0];
      step *= extents[axis];
    }
  }

  const Tensor& view() const { return view_; }
  // Of [x, y, z, channels, batches], without the axes from `axes` to z.
  Tensor view(int axes) const {
    return axes == 3 ? view_ : view_.transposed(axes, 3).transposed(axes + 1, 4);
  }
  const Values& values() const { return array_.values; }
  int64_t index(const Position& at) const {
    return std::inner_product(at.begin(), at.end(), steps_.begin(), int64_t{0});
  }
  double operator()(const Position& at) const { return array_.values[index(at)]; }
  Values downloaded(Lab& lab) const { return lab.values_of(array_.tensor); }

 private:
  Array array_;
  Tensor view_;
  Position steps_ = {};
};

struct Total {
  void add(double term) {
    value += term;
    magnitude += std::abs(term);
    squares += term * term;
  }

  double value = 0;
  double magnitude = 0;
  double squares = 0;
};

double activated(const Activation& f, double x) {
  const double root_of_half = std::numbers::sqrt2 / 2;
  switch (f.kind) {
    case Activation::kNone: return x;
    case Activation::kClamp: return std::clamp<double>(x, f.alpha, f.beta);
    case Activation::kLeakyRelu: return x < 0 ? x * f.alpha : x;
    case Activation::kSigmoid: return 1 / (1 + std::exp(-x));
    case Activation::kTanh: return std::tanh(x);
    case Activation::kSilu: return x / (1 + std::exp(-x));
    case Activation::kHardSigmoid: return std::clamp(x * f.alpha + f.beta, 0.0, 1.0);
    case Activation::kHardSwish: return x * std::clamp(x + 3, 0.0, 6.0) / 6;
    case Activation::kGelu: return x * std::erfc(-x * root_of_half) / 2;
    case Activation::kGeluTanh:
      return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
  }
  return x;
}

// Roundings of sums with random signs stay within a few steps of the sum of magnitudes. Winograd's
// method mixes all of a patch's products, and its transforms magnify them about fourfold. With
// half2, runs of 16 terms are summed in FP16, which errs by 0.6 of its steps in a typical result.
// The stored result is rounded once more.
void expect_totals(Lab& lab, const Laid& out, const std::vector<Total>& totals, const Activation& f,
                   const ops::Method& method) {
  const DType type = out.view().type;
  const Values actual = out.downloaded(lab);
  const double mixed = method.kind == ops::Method::kWinograd
                           ? 4 * std::ranges::max(totals, {}, &Total::magnitude).magnitude
                           : 0;
  const bool half2 = method.kind == ops::Method::kScaledHalves && type != DType::kF32 &&
                     lab.context().info().target == 60;
  for (size_t i = 0; i < totals.size(); ++i) {
    const double typical = std::max(std::sqrt(totals[i].squares), std::abs(totals[i].value));
    const double in_halves = half2 ? 4 * epsilon_of(DType::kF16) * typical : 0;
    const double expected = activated(f, totals[i].value);
    const double summing =
        4 * (is_float(type) ? kEpsilon : epsilon_of(type)) *
        (std::max(totals[i].magnitude, mixed) + (f.kind == Activation::kNone ? 0 : 1));
    const double least = type == DType::kF16 ? 0x1p-14 : 0;
    const double storing = epsilon_of(type) / 2 * std::max(std::abs(expected), least);
    lab.expect(actual[i], expected, is_real(type) ? summing + in_halves + storing : 0);
  }
}

void check_gemm(Lab& lab, const GemmCase& s) {
  const DType wide = is_real(s.type) ? s.type : DType::kI64;
  const Laid a(lab, s.type, {s.depth, s.rows, s.batches, 1, 1}, s.transposed & 1);
  const Laid b(lab, s.type, {s.columns, s.depth, s.shares_b ? 1 : s.batches, 1, 1},
               s.transposed >> 1 & 1);
  const Laid out(lab, wide, {s.columns, s.rows, s.batches, 1, 1}, s.transposed >> 2);
  const Laid addend(lab, s.type, {s.columns, 1, 1, 1, 1});
  ops::Gemm op{out.view(), a.view(), b.view()};
  if (s.terms) op = {op.out, op.a, op.b, addend.view(), out.view(), 2, -3};
  op.activation = s.activation;
  op.method = s.method;
  run(lab.context(), op);

  std::vector<Total> totals(out.values().size());
  for (int64_t i = 0; i < std::ssize(totals); ++i) {
    const Position at = {i % s.columns, i / s.columns % s.rows, i / s.columns / s.rows};
    Total& total = totals[out.index(at)];
    for (int64_t k = 0; k < s.depth; ++k) {
      total.add(op.alpha * a({k, at[1], at[2]}) * b({at[0], k, at[2]}));
    }
    if (!s.terms) continue;
    total.add(op.beta * addend(at));
    total.add(out(at));
  }
  expect_totals(lab, out, totals, s.activation, s.method);
}

// Calls visit(element, place, weight) with the positions that each product of a convolution joins.
template <typename Visit>
void for_each_product(const ConvolutionCase& s, const Position& places, Visit visit) {
  const auto spread = [](int64_t i, const auto& extents) {
    return Position{i % extents[0], i / extents[0] % extents[1], i / extents[0] / extents[1]};
  };
  for (int64_t p = 0; p < places[0] * places[1] * places[2]; ++p) {
    for (int64_t t = 0; t < s.taps[0] * s.taps[1] * s.taps[2]; ++t) {
      Position place = spread(p, places);
      Position weight = spread(t, s.taps);
      Position element = {};
      bool inside = true;
      for (int axis = 0; axis < s.sliding.axes; ++axis) {
        element[axis] = place[axis] * s.sliding.step[axis] +
                        weight[axis] * s.sliding.dilation[axis] - s.sliding.padding[axis];
        inside = inside && element[axis] >= 0 && element[axis] < s.elements[axis];
      }
      for (int64_t i = 0; inside && i < places[3] * places[4]; ++i) {
        place[3] = weight[4] = i % places[3];
        place[4] = element[4] = i / places[3];
        for (weight[3] = 0; weight[3] < s.inputs; ++weight[3]) {
          element[3] = place[3] / s.outputs * s.inputs + weight[3];
          visit(element, place, weight);
        }
      }
    }
  }
}

void check_convolution(Lab& lab, const ConvolutionCase& s) {
  const ops::Sliding& sliding = s.sliding;
  const int axes = sliding.axes;
  Position extents = {1, 1, 1, s.outputs * sliding.groups, s.batches};
  for (int axis = 0; axis < axes; ++axis) {
    const int64_t padded = s.elements[axis] + 2 * sliding.padding[axis] + s.more_padding;
    extents[axis] =
        (padded - (s.taps[axis] - 1) * sliding.dilation[axis] - 1) / sliding.step[axis] + 1;
  }
  const int fastest = s.channels_last ? 3 : 0;
  const Laid places(lab, s.type, extents, fastest);
  const Laid elements(
      lab, s.type,
      {s.elements[0], s.elements[1], s.elements[2], s.inputs * sliding.groups, s.batches}, fastest);
  const Laid weights(lab, s.type, {s.taps[0], s.taps[1], s.taps[2], s.inputs, extents[3]}, fastest);

  if (s.pass == ConvolutionCase::kWeights) {
    run(lab.context(), ops::ConvolutionBackwardFilter{weights.view(axes), elements.view(axes),
                                                      places.view(axes), sliding, s.method});
    std::vector<Total> totals(weights.values().size());
    for_each_product(s, extents, [&](const auto& element, const auto& place, const auto& weight) {
      totals[weights.index(weight)].add(elements(element) * places(place));
    });
    return expect_totals(lab, weights, totals, {}, s.method);
  }

  const bool transposed = s.pass == ConvolutionCase::kTransposed;
  const Laid& in = transposed ? places : elements;
  const Laid& out = transposed ? elements : places;
  const int64_t channels = out.view().extent[3];
  const Laid bias(lab, s.type, {channels, 1, 1, 1, 1});
  ops::Convolution op{out.view(axes), in.view(axes), weights.view(axes), sliding};
  if (s.terms) op = {op.out, op.in, op.weights, sliding, bias.view(), op.out, Activation::relu()};
  op.transposed = transposed;
  op.method = s.method;
  run(lab.context(), op);

  std::vector<Total> totals(out.values().size());
  for_each_product(s, extents, [&](const auto& element, const auto& place, const auto& weight) {
    totals[out.index(transposed ? element : place)].add(in(transposed ? place : element) *
                                                        weights(weight));
  });
  for (int64_t i = 0; s.terms && i < std::ssize(totals); ++i) {
    totals[i].add(out.values()[i]);
    totals[i].add(bias({i / (out.view().stride[3] / bias.view().stride[0]) % channels}));
  }
  expect_totals(lab, out, totals, op.activation, s.method);
}

std::string name_of(const ops::Method& method) {
  constexpr std::array kNames = {
      "",           ", small tiles", ", medium tiles", ", large tiles", ", tensor cores",
      ", Winograd", ", tiles",       ", scaled halves"};
  return kNames.at(method.kind) +
         (method.splits > 1 ? fmt::format(", {} splits", method.splits) : "");
}

}  // namespace product_cases

Check gemm_check(const GemmCase& s, Scope scope) {
  return {fmt::format("gemm {} {} x {} x {} x {}, layout {}, activation {}{}", ops::name_of(s.type),
                      s.rows, s.columns, s.depth, s.batches, s.transposed,
                      static_cast<int>(s.activation.kind), product_cases::name_of(s.method)),
          scope, [s](Lab& lab) { product_cases::check_gemm(lab, s); }};
}

Check convolution_check(const ConvolutionCase& s, Scope scope) {
  constexpr std::array kPasses = {"convolution", "transposed convolution", "weight gradient"};
  const auto along_axes = [&](const std::array<int64_t, 3>& extents) {
    return fmt::format("{}", fmt::join(std::span(extents).first(s.sliding.axes), " x "));
  };
  return {fmt::format("{} {} {} by {}, {} x {} to {}{}", kPasses.at(s.pass), ops::name_of(s.type),
                      along_axes(s.elements), along_axes(s.taps), s.sliding.groups, s.inputs,
                      s.outputs, product_cases::name_of(s.method)),
          scope, [s](Lab& lab) { product_cases::check_convolution(lab, s); }};
}

}  // namespace oldflame::selftest
