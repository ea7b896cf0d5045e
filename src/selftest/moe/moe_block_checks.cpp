// A whole block of experts in fused launches, against the same operators run one at a time.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "selftest/moe/moe_block.hpp"

namespace oldflame::selftest {
namespace {

void check_block(Lab& lab, const MoeBlockShape& shape) {
  const Tensor x = lab.random(DType::kF32, {shape.width, shape.tokens}).tensor;
  const std::vector<ops::Step> steps =
      make_moe_block(lab, shape, x, [&](DType type, Shape extents, double magnitude) {
        return magnitude == 0 ? lab.blank(type, extents)
                              : lab.random(type, extents, magnitude).tensor;
      });
  ops::run_sequence(lab.context(), steps);
  const Values fused = lab.values_of(output_of(steps.back()));
  for (const ops::Step& step : steps) run(lab.context(), step);
  const Values alone = lab.values_of(output_of(steps.back()));
  const double size = std::abs(std::ranges::max(alone, {}, [](double v) { return std::abs(v); }));
  for (size_t i = 0; i < alone.size(); ++i) lab.expect(fused[i], alone[i], 32 * kEpsilon * size);
}

}  // namespace

Check moe_block_check(const MoeBlockShape& shape) {
  return {fmt::format("fused block of experts {} {}x{}x{}, {} for each of {} tokens",
                      ops::name_of(shape.weights), shape.width, shape.hidden, shape.experts,
                      shape.slots, shape.tokens),
          Scope::kFull, [=](Lab& lab) { check_block(lab, shape); }};
}

}  // namespace oldflame::selftest
