// Flash decoding: large heads, every cache type, and the launch that starts from the projections.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "ops/attention/flash_decoding.hpp"
#include "ops/copy/copy.hpp"
#include "selftest/checks.hpp"
#include "selftest/softmax/reference.hpp"
#include "selftest/support.hpp"

namespace oldflame::selftest {
namespace {

struct NewTokensCase {
  DType key_type, value_type;
  int64_t key_size, value_size;
  int64_t keys;
  // For each token, counted from key 0 of batch 0. A batch has `keys` + 1 cells.
  Values key_cells;
  Values value_cells = key_cells;  // empty if the values are a view of the keys
  int64_t heads = 2;
  int64_t key_heads = 1;
  int64_t batches = 1;
  bool norms = false;  // with NeoX's pairs, on half of a head, and YaRN
};

constexpr int64_t kFirstCell = 3;

// One of a layer's projections, and the steps that follow it.
struct Projection {
  Projection(Lab& lab, int64_t size, int64_t heads, int64_t tokens, double scale)
      : result(lab.random(DType::kF32, {size, heads, tokens}, scale).tensor) {}

  void add_norm(Lab& lab, bool weighted) {
    norm = ops::Norm{.out = fresh(lab), .in = result, .epsilon = 1e-5F};
    if (weighted) norm->weight = lab.random(DType::kF32, {result.extent[0]}, 2).tensor;
    result = norm->out;
  }
  void add_rope(Lab& lab, ops::Rope given) {
    given.in = result;
    given.out = result = fresh(lab);
    rope = given;
  }
  // Gives the cache: a view of a new table.
  Tensor add_store(Lab& lab, DType type, const NewTokensCase& c, Values cells, DType index_type) {
    const int64_t length = result.extent[0] * result.extent[1];
    const int64_t tokens = result.extent[2];
    for (double& cell : cells) cell += kFirstCell;
    const Tensor table = lab.random(type, {length, kFirstCell + (c.keys + 1) * c.batches}).tensor;
    store = ops::ScatterRows{table, Tensor::contiguous(result.data, DType::kF32, {length, tokens}),
                             lab.given(index_type, {tokens}, cells).tensor};
    return Tensor::contiguous(table.data + kFirstCell * table.stride[1], type,
                              {result.extent[0], c.key_heads, c.keys + 1, c.batches})
        .slice(2, 0, c.keys)
        .transposed(1, 2);
  }

  ops::RopeJob job() const {
    return {.rope = rope ? &*rope : nullptr,
            .store = store ? &*store : nullptr,
            .norm = norm ? &*norm : nullptr};
  }
  void run_before_store(Lab& lab) const {
    if (norm) run(lab.context(), *norm);
    if (rope) run(lab.context(), *rope);
  }

  Tensor fresh(Lab& lab) const {
    return lab.blank(DType::kF32, {result.extent[0], result.extent[1], result.extent[2]});
  }

  Tensor result;
  std::optional<ops::Norm> norm;
  std::optional<ops::Rope> rope;
  std::optional<ops::ScatterRows> store;
};

Tensor copy_of_table(Lab& lab, const Tensor& table) {
  const Tensor copy = lab.blank(table.type, {table.extent[0], table.extent[1]});
  run(lab.context(), ops::Copy{copy, table});
  return copy;
}

// A norm or a rotation may round differently in the two kernels, and move a result by one step.
void expect_same_table(Lab& lab, const Projection& projection, const ops::ScatterRows& store,
                       const Tensor& before) {
  const Values old = lab.values_of(before);
  run(lab.context(), ops::ScatterRows{before, store.in, store.indices});
  const Values expected = lab.values_of(before);
  const Values actual = lab.values_of(store.table);
  const DType type = store.table.type;
  const double greatest = std::max(std::ranges::max(expected), -std::ranges::min(expected));
  const double step = is_quantised(type) ? std::ldexp(4, -kernels::quantisation(type).stored_bits())
                                         : epsilon_of(type) + 8 * kEpsilon;
  for (size_t i = 0; i < actual.size(); ++i) {
    const bool exact = expected[i] == old[i] || (!projection.norm && !projection.rope);
    lab.expect(actual[i], expected[i], exact ? 0 : step * greatest);
  }
}

ops::Rope rope_for(Lab& lab, const NewTokensCase& c) {
  const auto tokens = static_cast<int64_t>(c.key_cells.size());
  Values positions = c.key_cells;
  for (double& position : positions) position += 1000;
  ops::Rope rope = {.positions = lab.given(DType::kI32, {tokens}, positions).tensor,
                    .rotated = static_cast<int>(c.norms ? c.key_size / 2 : c.key_size),
                    .split_halves = c.norms};
  if (c.norms) {
    rope.frequency_scale = 0.25F;
    rope.extrapolation = 1;
    rope.original_context = 256;
  } else {
    Values factors(c.key_size / 2, 1);
    std::fill(factors.begin() + c.key_size / 4, factors.end(), 8);
    rope.frequency_factors = lab.given(DType::kF32, {c.key_size / 2}, factors).tensor;
  }
  return rope;
}

// The reference is the separate operators, each of which has its own check against the CPU.
void check_new_tokens(Lab& lab, const NewTokensCase& c) {
  const auto tokens = static_cast<int64_t>(c.key_cells.size());
  const int64_t queries = tokens / c.batches;
  Projection q(lab, c.key_size, c.heads, tokens, 2);
  Projection k(lab, c.key_size, c.key_heads, tokens, 1);
  Projection v(lab, c.value_size, c.key_heads, tokens, 1);
  const ops::Rope rope = rope_for(lab, c);
  if (c.norms) {
    q.add_norm(lab, true);
    k.add_norm(lab, true);
    v.add_norm(lab, false);
  }
  q.add_rope(lab, rope);
  k.add_rope(lab, rope);
  const Tensor keys = k.add_store(lab, c.key_type, c, c.key_cells, DType::kI64);
  const Tensor values = c.value_cells.empty()
                            ? keys.slice(0, 0, c.value_size)
                            : v.add_store(lab, c.value_type, c, c.value_cells, DType::kI32);

  const auto blank_result = [&] {
    return lab.blank(DType::kF32, {c.value_size, c.heads, queries, c.batches});
  };
  const Tensor fused_result = blank_result();
  ops::FlashAttention attention = {
      fused_result.transposed(1, 2),
      Tensor::contiguous(q.result.data, DType::kF32, {c.key_size, c.heads, queries, c.batches})
          .transposed(1, 2),
      keys,
      values,
      {.scale = static_cast<float>(1 / std::sqrt(c.key_size)),
       .mask = make_mask(lab, DType::kF16, c.keys, queries, c.batches).tensor}};
  const ops::FusedDecoding fused = {&attention, q.job(), k.job(), v.job()};
  lab.expect(can_fuse(lab.context(), fused) ? 1 : 0, 1, 0);

  std::vector<Tensor> before;
  for (const Projection* each : {&k, &v}) {
    if (each->store) before.push_back(copy_of_table(lab, each->store->table));
  }
  const int64_t launches = lab.context().whole_launches();
  run(lab.context(), fused);
  lab.expect(static_cast<double>(lab.context().whole_launches() - launches), 1, 0);

  for (const Projection* each : {&q, &k, &v}) each->run_before_store(lab);
  if (k.store) expect_same_table(lab, k, *k.store, before.front());
  if (v.store) expect_same_table(lab, v, *v.store, before.back());
  const Tensor separate_result = blank_result();
  attention.out = separate_result.transposed(1, 2);
  run(lab.context(), attention);
  const Values actual = lab.values_of(fused_result);
  const Values expected = lab.values_of(separate_result);
  // The bound of attention's own check, for values of up to 2.
  for (size_t i = 0; i < actual.size(); ++i) lab.expect(actual[i], expected[i], 64 * kEpsilon);
}

}  // namespace

void add_flash_decoding_checks(std::vector<Check>& checks) {
  using enum DType;
  for (const DType type : {kQ4_1, kQ5_1, kIQ4_NL}) {
    checks.push_back(attention_check({type, 64, 96, 45, 1, 2, 1}));
  }
  checks.push_back(attention_check({kF16, 512, 512, 300, 1, 2, 1}));
  checks.push_back(attention_check({kQ8_0, 576, 512, 260, 1, 8, 1}));
  checks.push_back(attention_check({kBF16, 320, 256, 40, 3, 2, 2, 1, true, true}));
  checks.push_back(attention_check({kF16, 40, 576, 270, 3, 1, 1, 1, true, true}));

  const auto add = [&](std::string_view what, const NewTokensCase& c, Scope scope = Scope::kFull) {
    add_check(checks,
              fmt::format("decoding with {}, {}/{}", what, ops::name_of(c.key_type),
                          ops::name_of(c.value_type)),
              scope, check_new_tokens, c);
  };
  add("a new token", {kF16, kF16, 128, 128, 300, {299}}, Scope::kGgml);
  for (const auto& [keys, values] : {std::pair(kF16, kF16),
                                     {kF32, kQ8_0},
                                     {kQ8_0, kBF16},
                                     {kQ4_0, kQ5_1},
                                     {kQ4_1, kIQ4_NL},
                                     {kQ5_0, kF16}}) {
    add("norms of heads", {keys, values, 96, 64, 20, {19, 7}, {19, 7}, 4, 2, 1, true});
    // One cell lies before the cache, and one outside the table.
    add("keys and values in different cells",
        {keys, values, 32, 32, 9, {6, 2, -1, 900}, {2, 5, 900, -2}, 1});
  }
  add("two sequences",
      {kF16, kF16, 40, 24, 280, {279, 100, 281, 560}, {279, 100, 281, 560}, 2, 2, 2});
  add("large heads", {kF16, kF16, 512, 512, 30, {29}, {29}, 2, 1, 1, true});
  for (const DType type : {kF16, kQ8_0}) {
    add("values that are a view of the keys", {type, type, 576, 512, 33, {32}, {}, 2});
  }
}

}  // namespace oldflame::selftest
