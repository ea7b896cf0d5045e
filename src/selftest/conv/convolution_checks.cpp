// Each convolution kernel, on shapes that leave its tiles partly empty.
#include "selftest/conv/convolution_checks.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <span>

#include "selftest/checks.hpp"
#include "selftest/gemm/reference.hpp"

namespace oldflame::selftest {
namespace {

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
  if (s.terms)
    op = {op.out, op.in, op.weights, sliding, bias.view(), op.out, ops::Activation::relu()};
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

}  // namespace

Check convolution_check(const ConvolutionCase& s, Scope scope) {
  constexpr std::array kPasses = {"convolution", "transposed convolution", "weight gradient"};
  const auto along_axes = [&](const std::array<int64_t, 3>& extents) {
    return fmt::format("{}", fmt::join(std::span(extents).first(s.sliding.axes), " x "));
  };
  return {fmt::format("{} {} {} by {}, {} x {} to {}{}", kPasses.at(s.pass), ops::name_of(s.type),
                      along_axes(s.elements), along_axes(s.taps), s.sliding.groups, s.inputs,
                      s.outputs, suffix_of(s.method)),
          scope, [s](Lab& lab) { check_convolution(lab, s); }};
}

void add_convolution_checks(std::vector<Check>& checks) {
  using enum DType;
  using enum ops::Method::Kind;
  using enum ConvolutionCase::Pass;
  const auto add = [&](const ConvolutionCase& shape, bool quick = false) {
    checks.push_back(convolution_check(shape, scope_of_product(quick)));
  };
  const ops::Sliding same = {.padding = {1, 1}};
  const ops::Sliding uneven = {2, {2, 3}, {2, 0}, {1, 2}, 2};
  for (const DType type : {kF32, kF16, kBF16}) {
    add({type, kForward, {9, 8, 1}, {3, 3, 1}, 15, 5, same, {kMediumTiles, 1}, 2, 0, false, true},
        type == kF32);
    add({type, kWeights, {9, 8, 1}, {3, 3, 1}, 3, 7, same, {kLargeTiles, 1}, 2, 1, true},
        type == kF32);
  }
  add({kF16, kForward, {9, 8, 1}, {3, 3, 1}, 15, 5, same, {kScaledHalves, 1}, 2, 0, false, true});
  add({kBF16, kWeights, {9, 8, 1}, {3, 3, 1}, 3, 7, same, {kScaledHalves, 2}, 2, 1, true});
  for (const auto pass : {kForward, kTransposed, kWeights}) {
    add({kF32, pass, {9, 11, 1}, {3, 2, 1}, 5, 6, uneven, {}, 2, 1, false, true});
    add({kF64, pass, {20, 1, 1}, {4, 1, 1}, 3, 5, {1, {3}, {5}}});
    add({kF32, pass, {4, 5, 3}, {2, 3, 2}, 5, 6, {3, {1, 2, 1}, {1, 1, 1}}, {}, 1, 0, true});
    add({kF32, pass, {6, 4, 1}, {2, 2, 1}, 5, 6, {.step = {2, 2}}, {}, 2, 0, false, true});
    add({kF16, pass, {9, 8, 1}, {3, 3, 1}, 15, 5, same, {kTensorCores, 1}, 2, 0, false, true},
        pass == kForward);
    for (const DType type : {kF16, kBF16}) {
      add({type, pass, {12, 6, 1}, {3, 3, 1}, 16, 8, same, {kAnyHalves, 1}, 2, 0, false, true});
    }
    add({kF32, pass, {9, 14, 1}, {3, 3, 1}, 9, 7, same, {kWinograd}, 2, 0, false, true},
        pass == kForward);
    add({kF16, pass, {7, 6, 1}, {3, 3, 1}, 7, 9, {}, {kWinograd}, 2, 0, true});
    // Depthwise.
    const ops::Sliding apart = {.step = {1, 2}, .padding = {2, 1}, .groups = 19};
    add({kF32, pass, {11, 13, 1}, {4, 3, 1}, 1, 1, apart, {kFastest, 2}, 2, 0, false, true},
        pass == kForward);
    add({kBF16, pass, {11, 13, 1}, {3, 3, 1}, 1, 2, apart, {}, 2, 0, true});
    for (const int64_t taps : {3, 5, 7}) {
      const DType type = taps == 3 ? kF32 : taps == 5 ? kF16 : kBF16;
      for (int64_t step = 1; step <= (taps < 7 ? 2 : 1); ++step) {
        const ops::Sliding depthwise = {.step = {step, step}, .padding = {1, 2}, .groups = 17};
        add({type, pass, {5, 11 * step, 1}, {3, taps, 1}, 1, 1, depthwise, {}, 1, 0, false, true},
            pass == kForward && taps == 3 && step == 1);
      }
    }
  }
}

}  // namespace oldflame::selftest
