#include "selftest/moe/moe_block.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/qgemm/qgemv.hpp"
#include "ops/qgemm/packing.hpp"

namespace oldflame::selftest {
namespace {

using kernels::Gating;
using kernels::Weighting;
using ops::Function;
using Steps = std::vector<ops::Step>;

Tensor seen_as(const Tensor& tensor, Shape extents) {
  return Tensor::contiguous(tensor.data, tensor.type, extents);
}

ops::Sort argsort(const Tensor& out, const Tensor& in) {
  return {.indices = out, .in = in, .descending = true, .nan_last = true};
}

// The merits of the best groups, and minus infinity for the others.
Tensor add_group_mask(Lab& lab, Steps& steps, const kernels::RoutingRule& rule,
                      const Tensor& merits) {
  const int64_t groups = rule.groups, size = merits.extent[0] / groups, tokens = merits.extent[1];
  const Tensor grouped = seen_as(merits, {size, groups, tokens});
  const Tensor members = lab.blank(DType::kI32, {size, groups, tokens});
  const Tensor pairs = lab.blank(DType::kF32, {2, groups, tokens});
  const Tensor sums = lab.blank(DType::kF32, {groups, tokens});
  const Tensor order = lab.blank(DType::kI32, {groups, tokens});
  const Tensor best = order.slice(0, 0, rule.kept_groups);
  const Tensor kept = lab.blank(DType::kF32, {size, rule.kept_groups, tokens});
  const Tensor masked = lab.blank(DType::kF32, {size, groups, tokens});
  steps.insert(steps.end(),
               {argsort(members, grouped),
                ops::GatherRows{seen_as(pairs, {1, 2, groups, tokens}),
                                seen_as(merits, {1, size, groups, tokens}), members.slice(0, 0, 2)},
                ops::Reduce{ops::Reduction::kSum, seen_as(sums, {1, groups, tokens}), pairs},
                argsort(order, sums), ops::GatherRows{kept, grouped, best},
                ops::fill(masked, -INFINITY), ops::ScatterRows{masked, kept, best}});
  return merits.contiguous_at(masked.data);
}

}  // namespace

Values ranking(std::span<const double> values) {
  Values order(values.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(),
                           [&](double index) { return values[static_cast<size_t>(index)]; });
  return order;
}

Tensor add_routing(Lab& lab, Steps& steps, const kernels::RoutingRule& rule, const Tensor& logits,
                   const std::optional<Tensor>& bias, const Tensor& order, int64_t slots) {
  const int64_t experts = logits.extent[0], tokens = logits.extent[1];
  const auto softmax = [&](const Tensor& out, const Tensor& in) {
    steps.emplace_back(ops::Softmax{.out = out, .in = in, .zero_masked = true});
  };
  const Tensor scores =
      rule.gating == Gating::kNone ? logits : lab.blank(DType::kF32, {experts, tokens});
  if (rule.gating == Gating::kSoftmax) softmax(scores, logits);
  if (rule.gating == Gating::kSigmoid) {
    steps.emplace_back(ops::Pointwise{Function::kSigmoid, scores, {logits}});
  }
  Tensor merits = scores;
  if (bias) {
    merits = lab.blank(DType::kF32, {experts, tokens});
    steps.emplace_back(ops::with_repeats(Function::kAdd, merits, scores, *bias));
  }
  if (rule.groups > 1) merits = add_group_mask(lab, steps, rule, merits);

  const Tensor weights = lab.blank(DType::kF32, {slots, tokens});
  steps.emplace_back(argsort(order, merits));
  steps.emplace_back(ops::GatherRows{seen_as(weights, {1, slots, tokens}),
                                     seen_as(scores, {1, experts, tokens}),
                                     order.slice(0, 0, slots)});
  if (rule.weighting == Weighting::kSoftmax) softmax(weights, weights);
  if (rule.weighting == Weighting::kOverSum) {
    const Tensor sum = lab.blank(DType::kF32, {1, tokens});
    steps.emplace_back(ops::Reduce{ops::Reduction::kSum, sum, weights});
    steps.emplace_back(ops::Pointwise{Function::kFclamp, sum, {sum, rule.least_sum, INFINITY}});
    steps.emplace_back(ops::with_repeats(Function::kDiv, weights, weights, sum));
  }
  if (rule.scale != 1) {
    steps.emplace_back(ops::Pointwise{Function::kAddScaled, weights, {0, weights, rule.scale}});
  }
  return weights;
}

Steps make_moe_block(Lab& lab, const MoeBlockShape& shape, const Tensor& x,
                     const TensorSource& source) {
  const auto [type, width, hidden, experts, slots, tokens, biases] = shape;
  const auto result = [&](Shape extents) { return source(DType::kF32, extents, 0); };
  Steps steps;

  const Tensor normal = result({width, tokens});
  steps.emplace_back(ops::Norm{normal, x, 1e-5F, false, source(DType::kF32, {width}, 1)});
  ops::QGemm router = {result({experts, tokens}),
                       lab.random(DType::kF32, {width, experts}, 4 / std::sqrt(width)).tensor,
                       normal};
  if (biases) router.addend = source(DType::kF32, {experts}, 1);
  steps.emplace_back(router);

  const Array given = lab.random(DType::kF32, {experts, tokens}, 2);
  Values ranks;
  for (int64_t token = 0; token < tokens; ++token) {
    std::ranges::copy(ranking(std::span(given.values).subspan(token * experts, experts)),
                      std::back_inserter(ranks));
  }
  const Tensor order = lab.given(DType::kI32, {experts, tokens}, ranks).tensor;
  const Tensor choices = order.slice(0, 0, slots);
  const Tensor shares =
      add_routing(lab, steps, kBestOfSoftmax,
                  tokens > kernels::kMaxGemvColumns ? given.tensor : router.out, {}, order, slots);

  const auto project = [&](const Tensor& in, int64_t rows) {
    Tensor weights = source(type, {in.extent[0], rows, experts}, 4 / std::sqrt(in.extent[0]));
    if (!weights.packed && ops::is_packable(weights)) ops::pack_weights(lab.context(), weights);
    const Tensor out = result({rows, slots, tokens});
    steps.emplace_back(ops::MoeGemm{out, weights, in, choices});
    if (biases) {
      steps.emplace_back(
          ops::AddExpertBias{out, out, source(DType::kF32, {rows, experts}, 1), choices});
    }
    return out;
  };
  const Tensor gate = project(seen_as(normal, {width, 1, tokens}), hidden);
  const Tensor up = project(seen_as(normal, {width, 1, tokens}), hidden);
  const Tensor gated = result({hidden, slots, tokens});
  steps.emplace_back(biases ? ops::Pointwise{Function::kSwiGluClamped, gated, {gate, up, 1.702, 2}}
                            : ops::Pointwise{Function::kSwiGlu, gated, {gate, up}});
  const Tensor down = project(gated, width);

  steps.emplace_back(
      ops::with_repeats(Function::kMul, down, down, seen_as(shares, {1, slots, tokens})));
  const Tensor out = result({width, tokens});
  const auto slot = [&](int64_t index) { return down.slice(1, index, 1).transposed(1, 2); };
  for (int64_t i = 1; i < slots; ++i) {
    steps.emplace_back(ops::with_repeats(Function::kAdd, out, i == 1 ? slot(0) : out, slot(i)));
  }
  steps.emplace_back(ops::with_repeats(Function::kAdd, out, slots == 1 ? slot(0) : out, x));
  return steps;
}

}  // namespace oldflame::selftest
