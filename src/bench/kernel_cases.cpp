// Cases of one operator.
#include <algorithm>
#include <cmath>

#include "bench/cases.hpp"
#include "kernels/qgemm/formats/packed.hpp"
#include "ops/core/launching.hpp"
#include "selftest/checks.hpp"

namespace oldflame::bench {
namespace {

// Checks run on the host in double precision, so they keep only what chooses a kernel: more
// columns than any tuning gives to mat-vec, more queries than decoding takes, and keys to split.
constexpr int64_t kCheckedRows = 64;
constexpr int64_t kCheckedDepth = 1024;
constexpr int64_t kCheckedColumns = 72;
constexpr int64_t kCheckedQueries = 40;
constexpr int64_t kCheckedKeys = 600;

Tensor cache_of(const AttentionShape& shape) {
  return Tensor::contiguous(0, shape.cache, {kHeadSize, shape.key_heads, shape.keys, 2});
}

Workload build_attention(Store& store, const Room& room, const AttentionShape& shape) {
  ops::FlashAttention op = {
      .out = store.result({kHeadSize, shape.heads, shape.queries}).transposed(1, 2),
      .q = store.random(DType::kF32, {kHeadSize, shape.heads, shape.queries}).transposed(1, 2),
      .bias = {static_cast<float>(1 / std::sqrt(kHeadSize))}};
  if (shape.causal) {
    op.bias.mask =
        selftest::LayerInputs(store.lab(), {.tokens = shape.queries, .keys = shape.keys}).mask;
  }
  // Values follow keys, so that one watched range holds both.
  const std::vector<Tensor> caches =
      store.copies(copies_for(room, plain_bytes(cache_of(shape))), shape.cache,
                   {kHeadSize, shape.key_heads, shape.keys, 2});
  Workload workload = {.watched = caches.front()};
  for (const Tensor& cache : caches) {
    op.k = cache.slice(3, 0, 1).transposed(1, 2);
    op.v = cache.slice(3, 1, 1).transposed(1, 2);
    workload.turns.push_back({op});
  }
  return workload;
}

}  // namespace

int64_t copies_for(const Room& room, int64_t bytes) {
  return room.rotation_bytes == 0 ? 1 : 1 + ops::divide_up(room.rotation_bytes, bytes);
}

Case matmul_case(std::string name, DType type, int64_t depth, int64_t rows, int64_t columns) {
  const int64_t bytes = plain_bytes(Tensor::contiguous(0, type, {depth, rows}));
  const auto build = [=](Store& store, const Room& room) {
    const Tensor in = store.random(DType::kF32, {depth, columns});
    const Tensor out = store.result({rows, columns});
    const std::vector<Tensor> copies = store.copies(copies_for(room, bytes), type, {depth, rows});
    Workload workload = {.watched = copies.front()};
    for (const Tensor& weights : copies) workload.turns.push_back({ops::QGemm{out, weights, in}});
    return workload;
  };
  return {{.name = std::move(name),
           .type = type,
           .shape = {{"rows", rows}, {"depth", depth}, {"columns", columns}},
           .multiply_adds = rows * depth * columns,
           .watched_bytes = bytes,
           .least_bytes = bytes + 4 * (depth + rows) * columns},
          {selftest::qgemm_check({type, columns == 1 ? depth : std::min(depth, kCheckedDepth),
                                  kCheckedRows, std::min(columns, kCheckedColumns)})},
          build};
}

// The choices go round the experts, so each has the same load.
Case experts_case(std::string name, const selftest::MoeCase& shape) {
  const int64_t columns = shape.slots * shape.tokens;
  const int64_t used = std::min(columns, shape.experts);
  const int64_t bytes =
      plain_bytes(Tensor::contiguous(0, shape.type, {shape.depth, shape.rows, used}));
  const auto build = [=](Store& store, const Room& room) {
    selftest::Values chosen(columns);
    for (int64_t i = 0; i < columns; ++i) chosen[i] = static_cast<double>(i % shape.experts);
    ops::MoeGemm op = {
        .out = store.result({shape.rows, shape.slots, shape.tokens}),
        .in = store.random(DType::kF32, {shape.depth, 1, shape.tokens}),
        .choices = store.lab().given(DType::kI32, {shape.slots, shape.tokens}, chosen).tensor};
    const std::vector<Tensor> copies =
        store.copies(copies_for(room, bytes), shape.type, {shape.depth, shape.rows, shape.experts});
    Workload workload = {.watched = copies.front()};
    for (const Tensor& weights : copies) {
      op.weights = weights;
      workload.turns.push_back({op});
    }
    return workload;
  };
  selftest::MoeCase checked = shape;
  checked.rows = kernels::kCellRows;
  return {{.name = std::move(name),
           .type = shape.type,
           .shape = {{"rows", shape.rows},
                     {"depth", shape.depth},
                     {"experts", shape.experts},
                     {"slots", shape.slots},
                     {"tokens", shape.tokens}},
           .multiply_adds = shape.rows * shape.depth * columns,
           .watched_bytes = bytes,
           .least_bytes = bytes + 4 * (shape.depth * shape.tokens + shape.rows * columns)},
          {selftest::moe_check(checked)},
          build};
}

Case attention_case(std::string name, const AttentionShape& shape) {
  const auto [type, heads, key_heads, keys, queries, causal] = shape;
  const int64_t scores = queries * keys - (causal ? queries * (queries - 1) / 2 : 0);
  const int64_t bytes = plain_bytes(cache_of(shape));
  selftest::Check check = selftest::attention_check(
      {type, kHeadSize, kHeadSize, std::min(keys, kCheckedKeys), std::min(queries, kCheckedQueries),
       heads / key_heads, 1, 1, causal});
  // Checks are told apart by name.
  if (!causal) check.name += ", unmasked";
  return {{.name = std::move(name),
           .type = type,
           .shape = {{"heads", heads},
                     {"key_heads", key_heads},
                     {"head_size", kHeadSize},
                     {"keys", keys},
                     {"queries", queries}},
           .multiply_adds = 2 * kHeadSize * heads * scores,
           .watched_bytes = bytes,
           .least_bytes = bytes + queries * (8 * kHeadSize * heads + (causal ? 2 * keys : 0))},
          {check},
          [shape](Store& store, const Room& room) { return build_attention(store, room, shape); }};
}

}  // namespace oldflame::bench
