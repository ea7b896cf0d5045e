// FLASH_ATTN_EXT.
#include <cmath>

#include "gemm_error.hpp"
#include "views.hpp"

namespace oldflame::testing {
namespace {

OLDFLAME_ON_EVERY_CARD(Attention);

struct AttentionCase {
  int64_t key_size = 64;
  int64_t value_size = key_size;
  int64_t queries = 1;
  int64_t keys = 77;
  int64_t heads = 4;
  int64_t key_heads = 2;
  int64_t batches = 1;
  ggml_type key_type = GGML_TYPE_F16;
  ggml_type value_type = key_type;
  bool masked = true;
  bool sinks = false;
  float max_bias = 0;
  float soft_cap = 0;
  float value_magnitude = 1;
};

// Scores then have a deviation of 2, so that a few keys dominate and a wrong one shows.
constexpr float kQueryMagnitude = 6;

// A sliding causal window, so that whole tiles at both ends are hidden.
ggml_tensor* mask(Inputs& in, const AttentionCase& c) {
  Floats values;
  for (int64_t row = 0; row < c.queries * c.batches; ++row) {
    const int64_t last = c.keys * 3 / 4 + row;
    for (int64_t key = 0; key < c.keys; ++key) {
      const bool seen = key <= last && (key >= c.keys / 4 + row / 4 || key == c.keys / 2);
      values.push_back(!seen ? -INFINITY : c.max_bias > 0 ? static_cast<float>(key - last) : 0);
    }
  }
  return in.given(GGML_TYPE_F16, {c.keys, c.queries, 1, c.batches}, values);
}

ggml_tensor* attend(Inputs& in, const AttentionCase& c) {
  const auto cache = [&](ggml_type type, int64_t size, float magnitude) {
    ggml_tensor* const whole =
        in.stored(type, {size, c.key_heads, c.keys + 3, c.batches}, magnitude);
    return heads_last(in, window(in, whole, {size, c.key_heads, c.keys, c.batches}));
  };
  ggml_tensor* const q = heads_last(in, in.random({c.key_size, c.heads, c.queries, c.batches},
                                                  -kQueryMagnitude, kQueryMagnitude));
  ggml_tensor* const k = cache(c.key_type, c.key_size, 1);
  ggml_tensor* const v = cache(c.value_type, c.value_size, c.value_magnitude);
  ggml_tensor* const result =
      ggml_flash_attn_ext(in, q, k, v, c.masked ? mask(in, c) : nullptr,
                          1 / std::sqrt(static_cast<float>(c.key_size)), c.max_bias, c.soft_cap);
  ggml_flash_attn_ext_set_prec(result, GGML_PREC_F32);
  if (c.sinks) ggml_flash_attn_ext_add_sinks(result, in.random({c.heads}, 0, 6));
  return result;
}

// An error in a score changes its weight by that share, and so the result by at most that share of
// a value. The weighted sum and its total add as much again.
Tolerance tolerance_for(const AttentionCase& c, double score_error) {
  return {.absolute =
              2 * c.value_magnitude * product_tolerance(score_error, 1, kQueryMagnitude).absolute};
}

// A prompt's queries and weights are rounded to FP16 where the cache allows it. On tensor cores so
// is a quantised cache, and in half2 so is a partial sum of on average 16 terms.
double score_error(std::string_view card, const AttentionCase& c) {
  const int64_t group = c.heads / c.key_heads;
  if (group <= 8 && group * c.queries <= 16) return kFloatError;
  const auto fits = [&](ggml_type type) {
    return type == GGML_TYPE_F16 || (card == "v100" && ggml_is_quantized(type));
  };
  if (!fits(c.key_type) || !fits(c.value_type)) return kFloatError;
  if (card == "p100") return kHalfError * std::sqrt(1 + 16);
  return card == "v100" ? kHalfError * std::sqrt(2) : kFloatError;
}

// The reference is the CPU with the cache widened to F32.
void expect_attention(std::string_view card, const AttentionCase& c) {
  SCOPED_TRACE(fmt::format("{} {} sizes {}/{}, {} queries, {} keys, heads {}/{}, {} batches",
                           ggml_type_name(c.key_type), ggml_type_name(c.value_type), c.key_size,
                           c.value_size, c.queries, c.keys, c.heads, c.key_heads, c.batches));
  const Recipe recipe = [&](Inputs& in) { return attend(in, c); };
  EXPECT_TRUE(agree(Computation(device_of(card), recipe).run(),
                    Computation(cpu(), recipe, /*widen=*/true).run(),
                    tolerance_for(c, score_error(card, c))));
}

TEST_P(Attention, HeadSizes) {
  for (const int64_t size : {8, 40, 64, 80, 96, 128, 256}) {
    for (const int64_t queries : {1, 19}) {
      expect_attention(GetParam(), {.key_size = size, .queries = queries});
    }
  }
  expect_attention(GetParam(), {.key_size = 192, .value_size = 128});
  expect_attention(GetParam(), {.key_size = 64, .value_size = 136, .queries = 19});
}

TEST_P(Attention, LargeHeads) {
  for (const auto& [key_size, value_size] : {std::pair(512, 512), {576, 512}, {320, 256}}) {
    expect_attention(GetParam(), {.key_size = key_size, .value_size = value_size, .keys = 300});
    expect_attention(GetParam(),
                     {.key_size = key_size, .value_size = value_size, .queries = 19, .keys = 140});
    expect_attention(GetParam(), {.key_size = key_size,
                                  .value_size = value_size,
                                  .heads = 20,
                                  .key_heads = 1,
                                  .key_type = GGML_TYPE_Q8_0,
                                  .value_type = GGML_TYPE_IQ4_NL});
  }
}

TEST_P(Attention, GroupsOfHeadsAndBatches) {
  for (const int64_t queries : {1, 2, 3, 9}) {
    expect_attention(GetParam(), {.queries = queries, .heads = 14, .key_heads = 2});
    expect_attention(GetParam(), {.queries = queries, .heads = 3, .key_heads = 3, .batches = 2});
    expect_attention(GetParam(), {.queries = queries, .heads = 9, .key_heads = 1});
  }
}

TEST_P(Attention, ShortAndLongContexts) {
  for (const int64_t keys : {1, 32, 256, 1100}) {
    for (const int64_t queries : {1, 35}) {
      expect_attention(GetParam(), {.queries = queries, .keys = keys, .heads = 2, .key_heads = 1});
    }
  }
}

TEST_P(Attention, CacheTypes) {
  for (const int64_t queries : {1, 19}) {
    for (const ggml_type type : kCacheTypes) {
      expect_attention(GetParam(), {.queries = queries, .key_type = type});
    }
    expect_attention(GetParam(),
                     {.queries = queries, .key_type = GGML_TYPE_Q8_0, .value_type = GGML_TYPE_F16});
  }
}

TEST_P(Attention, SlopesCapsAndSinks) {
  for (const int64_t queries : {1, 19}) {
    for (const int64_t keys : {50, 600}) {
      expect_attention(GetParam(), {.queries = queries, .keys = keys, .sinks = true});
    }
    expect_attention(GetParam(), {.queries = queries, .masked = false});
    expect_attention(GetParam(), {.queries = queries, .heads = 6, .max_bias = 8});
    expect_attention(GetParam(), {.queries = queries, .soft_cap = 3});
  }
}

TEST_P(Attention, ValuesBeyondHalfPrecision) {
  for (const int64_t queries : {1, 19}) {
    expect_attention(GetParam(),
                     {.queries = queries, .key_type = GGML_TYPE_BF16, .value_magnitude = 1e6});
  }
}

// The CPU as llama.cpp uses it, which rounds the queries and its running sums to FP16.
TEST_P(Attention, AgreesWithTheCpusOwnHalfPath) {
  for (const int64_t queries : {1, 19}) {
    const AttentionCase c = {.queries = queries};
    expect_like_cpu(
        fmt::format("{} queries", queries), [&](Inputs& in) { return attend(in, c); },
        tolerance_for(c, std::max(kHalfError, score_error(GetParam(), c))));
  }
}

TEST(Declined, AttentionOverACacheTypeThatItsKernelsCannotRead) {
  Inputs in;
  for (const ggml_type type : {GGML_TYPE_MXFP4, GGML_TYPE_Q4_K}) {
    ggml_tensor* const cache = ggml_new_tensor_2d(in, type, 256, 256);
    EXPECT_FALSE(ggml_backend_dev_supports_op(
        device_of("k80"),
        ggml_flash_attn_ext(in, in.random({256}), cache, cache, nullptr, 1, 0, 0)));
  }
}

}  // namespace
}  // namespace oldflame::testing
