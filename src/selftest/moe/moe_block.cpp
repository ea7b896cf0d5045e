#include "selftest/moe/moe_block.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/qgemm/packing.hpp"

namespace oldflame::selftest {
namespace {

// Each token's experts, best first.
Values ranking(const Array& logits) {
  const int64_t experts = logits.tensor.extent[0];
  Values order(logits.values.size());
  for (int64_t token = 0; token < logits.tensor.extent[1]; ++token) {
    const std::span row = std::span(order).subspan(token * experts, experts);
    std::iota(row.begin(), row.end(), 0);
    std::ranges::stable_sort(row, std::greater(), [&](double expert) {
      return logits.at(static_cast<int64_t>(expert), token);
    });
  }
  return order;
}

}  // namespace

std::vector<ops::Step> make_moe_block(Lab& lab, const MoeBlockShape& shape, const Tensor& x,
                                      const TensorSource& source) {
  using ops::Function;
  const auto [type, width, hidden, experts, slots, tokens] = shape;
  const auto result = [&](Shape extents) { return source(DType::kF32, extents, 0); };
  const auto seen_as = [](const Tensor& t, Shape extents) {
    return Tensor::contiguous(t.data, t.type, extents);
  };
  std::vector<ops::Step> steps;

  const Tensor normal = result({width, tokens});
  steps.emplace_back(ops::Norm{normal, x, 1e-5F, false, source(DType::kF32, {width}, 1)});
  const Tensor router = lab.random(DType::kF32, {width, experts}, 4 / std::sqrt(width)).tensor;
  const Tensor logits = result({experts, tokens});
  steps.emplace_back(ops::QGemm{logits, router, normal});

  const Array given = lab.random(DType::kF32, {experts, tokens}, 2);
  const Tensor order = lab.given(DType::kI32, {experts, tokens}, ranking(given)).tensor;
  const Tensor choices = order.slice(0, 0, slots);
  const Tensor scores = result({experts, tokens});
  const Tensor shares = result({slots, tokens});
  const Tensor total = result({1, tokens});
  steps.emplace_back(ops::Softmax{scores, tokens > 1 ? given.tensor : logits});
  steps.emplace_back(ops::Sort{.indices = order, .in = scores, .descending = true});
  steps.emplace_back(ops::GatherRows{seen_as(shares, {1, slots, tokens}),
                                     seen_as(scores, {1, experts, tokens}), choices});
  steps.emplace_back(ops::Reduce{ops::Reduction::kSum, total, shares});
  steps.emplace_back(ops::Pointwise{Function::kFclamp, total, {total, 0x1p-14, INFINITY}});
  steps.emplace_back(ops::Pointwise{Function::kDiv, shares, {shares, total}});

  const auto project = [&](const Tensor& in, int64_t rows) {
    Tensor weights = source(type, {in.extent[0], rows, experts}, 4 / std::sqrt(in.extent[0]));
    if (!weights.packed && ops::is_packable(weights)) ops::pack_weights(lab.context(), weights);
    const ops::MoeGemm op = {result({rows, slots, tokens}), weights, in, choices};
    steps.emplace_back(op);
    return op.out;
  };
  const Tensor gate = project(seen_as(normal, {width, 1, tokens}), hidden);
  const Tensor up = project(seen_as(normal, {width, 1, tokens}), hidden);
  const Tensor gated = result({hidden, slots, tokens});
  steps.emplace_back(ops::Pointwise{Function::kSwiGlu, gated, {gate, up}});
  const Tensor down = project(gated, width);

  steps.emplace_back(
      ops::Pointwise{Function::kMul, down, {down, seen_as(shares, {1, slots, tokens})}});
  const Tensor out = result({width, tokens});
  const auto slot = [&](int64_t index) { return down.slice(1, index, 1).transposed(1, 2); };
  for (int64_t i = 1; i < slots; ++i) {
    steps.emplace_back(ops::Pointwise{Function::kAdd, out, {i == 1 ? slot(0) : out, slot(i)}});
  }
  steps.emplace_back(ops::Pointwise{Function::kAdd, out, {slots == 1 ? slot(0) : out, x}});
  return steps;
}

}  // namespace oldflame::selftest
