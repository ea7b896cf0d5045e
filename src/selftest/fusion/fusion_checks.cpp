// Fused launches and their replay, against the same operators run one at a time.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <ranges>

#include "runtime/recording.hpp"
#include "selftest/checks.hpp"

namespace oldflame::selftest {
namespace {

void check_layer(Lab& lab, const LayerShape& shape, int64_t expected_launches) {
  ops::Context& context = lab.context();
  const Tensor x = lab.random(DType::kF32, {shape.width(), shape.tokens}).tensor;
  std::vector<ops::Step> steps = make_layer(
      context, shape, LayerInputs(lab, shape), x, [&](DType type, Shape extents, double magnitude) {
        return magnitude == 0 ? lab.blank(type, extents)
                              : lab.random(type, extents, magnitude).tensor;
      });
  keep_row_ranges(lab, steps);
  const auto values_of = [&](const ops::Step& step) {
    const Tensor out = output_of(step);
    return lab.values_of(out.contiguous_at(out.data));
  };

  // What is compared is the replay, on another input than was recorded.
  context.scratch();
  const int64_t launches_before = context.whole_launches();
  runtime::Recording recording(context.stream(), [&] { ops::run_sequence(context, steps); });
  if (expected_launches > 0) {
    lab.expect(static_cast<double>(context.whole_launches() - launches_before),
               static_cast<double>(expected_launches), 0);
  }
  run(context, ops::Copy{x, lab.random(DType::kF32, {shape.width(), shape.tokens}).tensor});
  recording.replay();

  // Backwards, each operator finds the inputs that the fused launches left, so errors do not add
  // up.
  for (const ops::Step& step : steps | std::views::reverse) {
    const Values fused = values_of(step);
    run(context, step);
    const Values alone = values_of(step);
    const double size = std::abs(std::ranges::max(alone, {}, [](double v) { return std::abs(v); }));
    // Only the order of each sum differs.
    for (size_t i = 0; i < alone.size(); ++i) lab.expect(fused[i], alone[i], 32 * kEpsilon * size);
  }
}

// Heads that leave part of a warp idle, and are rotated only in part.
void check_norm_and_rotation(Lab& lab) {
  const Tensor in = lab.random(DType::kF32, {96, 3, 2}).tensor.slice(0, 8, 80);
  const Tensor out = lab.blank(DType::kF32, {80, 3, 2});
  const std::vector<ops::Step> steps = {
      ops::Norm{out, in, 1e-5F, false, lab.random(DType::kF32, {80}).tensor},
      ops::Rope{out, out, lab.given(DType::kI32, {2}, {3, 700}).tensor, {}, 48, true}};
  const int64_t launches_before = lab.context().whole_launches();
  ops::run_sequence(lab.context(), steps);
  lab.expect(static_cast<double>(lab.context().whole_launches() - launches_before), 1, 0);
  const Values fused = lab.values_of(out);
  for (const ops::Step& step : steps) run(lab.context(), step);
  const Values alone = lab.values_of(out);
  for (size_t i = 0; i < alone.size(); ++i) lab.expect(fused[i], alone[i], 32 * kEpsilon);
}

}  // namespace

Check layer_check(const LayerShape& shape, int64_t expected_launches, Scope scope) {
  return {fmt::format("fused and replayed layer {} {}x{}, {} tokens, {} keys",
                      ops::name_of(shape.weights), shape.width(), shape.hidden, shape.tokens,
                      shape.keys),
          scope, [=](Lab& lab) { check_layer(lab, shape, expected_launches); }};
}

void add_fusion_checks(std::vector<Check>& checks) {
  checks.push_back(layer_check({DType::kQ4_0, 2, 1, 64, 96, 1, 300}, 0, Scope::kGgml));
  checks.push_back(
      layer_check({DType::kF16, 2, 2, 32, 160, 3, 40, true, ops::Function::kGeGluTanh}));
  checks.push_back(layer_check({DType::kQ4_K, 2, 2, 128, 256, 1, 20, true}));
  checks.push_back(layer_check({DType::kQ6_K, 1, 1, 256, 256, 7, 20}));
  add_decode_checks(checks);
  checks.push_back({"fused norm and rotation", Scope::kFull, check_norm_and_rotation});
}

}  // namespace oldflame::selftest
