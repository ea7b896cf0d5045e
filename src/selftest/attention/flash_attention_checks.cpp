// Attention and softmax, which share a reference.
#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "ops/attention/flash_attention.hpp"
#include "selftest/checks.hpp"

namespace oldflame::selftest {
namespace {

constexpr float kMaxBias = 8;
constexpr float kSoftCap = 3;

// Causal, with random biases and a stretch of keys that no query sees. With three or more queries,
// the second sees nothing at all.
Array make_mask(Lab& lab, DType type, int64_t keys, int64_t queries, int64_t batches) {
  std::uniform_real_distribution<double> bias(-1, 0);
  Values mask;
  for (int64_t row = 0; row < queries * batches; ++row) {
    const int64_t query = row % queries;
    for (int64_t key = 0; key < keys; ++key) {
      const bool hidden =
          key > keys - queries + query || (key >= 120 && key < 260) || (query == 1 && queries > 2);
      mask.push_back(hidden ? -INFINITY : bias(lab.random()));
    }
  }
  return lab.given(type, {keys, queries, 1, batches}, mask);
}

double slope(int64_t head, int64_t heads) {
  const auto plain = static_cast<double>(std::bit_floor<uint64_t>(heads));
  const auto index = static_cast<double>(head);
  return index < plain ? std::pow(2, -kMaxBias / plain * (index + 1))
                       : std::pow(2, -kMaxBias / 2 / plain * (2 * (index - plain) + 1));
}

void softmax_in_place(Values& scores, double sink) {
  const double greatest = std::max(std::ranges::max(scores), sink);
  if (greatest == -INFINITY) {
    std::ranges::fill(scores, 0);
    return;
  }
  double total = std::exp(sink - greatest);
  for (double& score : scores) total += score = std::exp(score - greatest);
  for (double& score : scores) score /= total;
}

void check_attention(Lab& lab, const AttentionCase& c) {
  const Array q =
      lab.random(DType::kF32, {c.key_size, c.queries, c.heads, c.batches}, 4 * c.query_scale);
  const Array k = lab.random(c.type, {c.key_size, c.keys, c.key_heads, c.batches});
  const Array v = lab.random(c.type, {c.value_size, c.keys, c.key_heads, c.batches}, c.value_scale);
  const Array mask = make_mask(lab, DType::kF16, c.keys, c.queries, c.batches);
  const Array sinks = lab.random(DType::kF32, {c.heads}, 3);
  // Hosts want heads before queries.
  const Tensor out = lab.blank(DType::kF32, {c.value_size, c.heads, c.queries, c.batches});
  ops::FlashAttention op = {out.transposed(1, 2), q.tensor, k.tensor, v.tensor};
  op.bias.scale = static_cast<float>(1 / std::sqrt(c.key_size) / c.query_scale);
  if (c.mask) op.bias.mask = mask.tensor;
  if (c.extras) {
    op.bias.max_bias = kMaxBias;
    op.bias.sinks = sinks.tensor;
    op.soft_cap = kSoftCap;
  }
  run(lab.context(), op);

  const Values actual = lab.values_of(out);
  Values weights(c.keys);
  for (int64_t row = 0; row < out.rows(); ++row) {
    const int64_t head = row % c.heads;
    const int64_t query = row / c.heads % c.queries;
    const int64_t batch = row / c.heads / c.queries;
    const int64_t key_head = head / (c.heads / c.key_heads);
    for (int64_t key = 0; key < c.keys; ++key) {
      double score = 0;
      for (int64_t i = 0; i < c.key_size; ++i) {
        score += q.at(i, query, head, batch) * k.at(i, key, key_head, batch) * op.bias.scale;
      }
      if (c.extras) score = kSoftCap * std::tanh(score / kSoftCap);
      if (c.mask) score += mask.at(key, query, 0, batch) * (c.extras ? slope(head, c.heads) : 1);
      weights[key] = score;
    }
    softmax_in_place(weights, c.extras ? sinks.at(head) : -INFINITY);
    for (int64_t i = 0; i < c.value_size; ++i) {
      double sum = 0;
      for (int64_t key = 0; key < c.keys; ++key)
        sum += weights[key] * v.at(i, key, key_head, batch);
      // A score of size 4 carries some eight roundings, which are relative errors of its weight.
      lab.expect(actual[row * c.value_size + i], sum, 32 * kEpsilon * c.value_scale);
    }
  }
}

void check_masked_softmax(Lab& lab, int64_t keys, DType mask_type, bool extras) {
  constexpr int64_t kQueries = 3;
  constexpr int64_t kHeads = 3;
  const Array in = lab.random(DType::kF32, {keys, kQueries, kHeads}, 16);
  const Array mask = make_mask(lab, mask_type, keys, kQueries, 1);
  const Array sinks = lab.random(DType::kF32, {kHeads}, 3);
  ops::MaskedSoftmax op = {in.tensor, in.tensor, {0.5F, mask.tensor}};
  if (extras) op.bias = {0.5F, mask.tensor, kMaxBias, sinks.tensor};
  run(lab.context(), op);

  const Values actual = lab.values_of(in.tensor);
  Values weights(keys);
  for (int64_t row = 0; row < kQueries * kHeads; ++row) {
    const int64_t head = row / kQueries;
    for (int64_t key = 0; key < keys; ++key) {
      weights[key] =
          in.at(key, row) / 2 + mask.at(key, row % kQueries) * (extras ? slope(head, kHeads) : 1);
    }
    softmax_in_place(weights, extras ? sinks.at(head) : -INFINITY);
    // An exponent of size 16 rounds up to three times.
    for (int64_t key = 0; key < keys; ++key) {
      lab.expect(actual[row * keys + key], weights[key], 48 * kEpsilon * weights[key]);
    }
  }
}

}  // namespace

Check attention_check(const AttentionCase& c, Scope scope) {
  return {
      fmt::format("attention {} size {}/{}, {} keys, {} queries, {}/{} heads", ops::name_of(c.type),
                  c.key_size, c.value_size, c.keys, c.queries, c.heads, c.key_heads),
      scope, [c](Lab& lab) { check_attention(lab, c); }};
}

void add_flash_attention_checks(std::vector<Check>& checks) {
  for (const DType type : {DType::kF16, DType::kQ8_0}) {
    const Scope scope = type == DType::kF16 ? Scope::kGgml : Scope::kFull;
    checks.push_back(attention_check({type, 128, 128, 600, 1, 1, 1}, scope));
    checks.push_back(attention_check({type, 256, 256, 70, 1, 4, 2}));
    checks.push_back(attention_check({type, 96, 96, 300, 3, 3, 3, 2, true, true}));
    checks.push_back(attention_check({type, 64, 64, 270, 1, 14, 2}));
    checks.push_back(attention_check({type, 64, 64, 600, 7, 3, 1, 1, true, true}, scope));
    checks.push_back(attention_check({type, 96, 128, 50, 35, 1, 1, 2}));
    checks.push_back(attention_check({type, 192, 256, 40, 17, 1, 1, 1, false}));
  }
  for (const DType type : {DType::kF32, DType::kBF16, DType::kQ4_0, DType::kQ5_0}) {
    const double value_scale = is_float(type) ? 1e6 : 1;
    checks.push_back(
        attention_check({type, 64, 32, 45, 1, 2, 1, 1, false, false, 1e6, value_scale}));
  }
  checks.push_back({"softmax 37", Scope::kGgml,
                    [](Lab& lab) { check_masked_softmax(lab, 37, DType::kF16, false); }});
  checks.push_back({"softmax 4500 with ALiBi and sinks", Scope::kFull,
                    [](Lab& lab) { check_masked_softmax(lab, 4500, DType::kF32, true); }});
}

}  // namespace oldflame::selftest
