// Flash attention and flash decoding over a KV cache.
#include <fmt/format.h>

#include <cmath>

#include "ops/attention/flash_forward.hpp"
#include "selftest/checks.hpp"
#include "selftest/softmax/reference.hpp"

namespace oldflame::selftest {
namespace {

constexpr float kSoftCap = 3;

// A score of size 4 carries some eight roundings, which are relative errors of its weight. The
// engines that work in FP16 add what they do to a quantised GEMM.
double relative_error(ops::AttentionEngine engine) {
  const int half_roundings = engine == ops::AttentionEngine::kHalf2        ? 8
                             : engine == ops::AttentionEngine::kTensorCore ? 4
                                                                           : 0;
  return 32 * kEpsilon + half_roundings * 0x1p-11;
}

void check_attention(Lab& lab, const AttentionCase& c) {
  const Array q =
      lab.random(DType::kF32, {c.key_size, c.queries, c.heads, c.batches}, 4 * c.query_scale);
  const Array k = lab.random(c.type, {c.key_size, c.keys, c.key_heads, c.batches});
  const Array v =
      lab.random(c.value_type, {c.value_size, c.keys, c.key_heads, c.batches}, c.value_scale);
  const Array mask =
      make_mask(lab, DType::kF16, c.keys, c.queries, c.batches, c.plain_mask ? 0 : 1);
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
  const double tolerance = relative_error(forward_engine(lab.context(), op)) * c.value_scale;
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
      if (c.mask)
        score += mask.at(key, query, 0, batch) * (c.extras ? alibi_slope(head, c.heads) : 1);
      weights[key] = score;
    }
    softmax_in_place(weights, c.extras ? sinks.at(head) : -INFINITY);
    for (int64_t i = 0; i < c.value_size; ++i) {
      double sum = 0;
      for (int64_t key = 0; key < c.keys; ++key)
        sum += weights[key] * v.at(i, key, key_head, batch);
      lab.expect(actual[row * c.value_size + i], sum, tolerance);
    }
  }
}

}  // namespace

Check attention_check(const AttentionCase& c, Scope scope) {
  std::string types(ops::name_of(c.type));
  if (c.value_type != c.type) types += fmt::format(" and {}", ops::name_of(c.value_type));
  return {fmt::format("attention {} size {}/{}, {} keys, {} queries, {}/{} heads", types,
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
  // Each width of each reader of the cache.
  using enum DType;
  for (const auto& [type, value_type] :
       {std::pair(kF16, kF16), {kBF16, kF32}, {kQ4_1, kQ8_0}, {kIQ4_NL, kBF16}}) {
    for (const auto& [key_size, value_size] :
         {std::pair(32, 64), {128, 96}, {320, 256}, {576, 512}}) {
      checks.push_back(attention_check(
          {type, key_size, value_size, 41, 9, 2, 1, 1, true, false, 1, 1, value_type}));
    }
  }
  // Far beyond FP16's range in the queries, and up to its end in the values.
  checks.push_back(
      attention_check({kF16, 128, 128, 530, 17, 1, 1, 1, true, false, 1e6, 6e4, kF16, true}));
  for (const DType type : {DType::kF32, DType::kBF16, DType::kQ4_0, DType::kQ5_0}) {
    const double value_scale = is_float(type) ? 1e6 : 1;
    checks.push_back(
        attention_check({type, 64, 32, 45, 1, 2, 1, 1, false, false, 1e6, value_scale}));
  }
}

}  // namespace oldflame::selftest
