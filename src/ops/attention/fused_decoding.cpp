// Flash decoding that starts from the projections.
#include <algorithm>
#include <optional>
#include <stdexcept>

#include "ops/attention/decoding_launch.hpp"
#include "ops/attention/flash_decoding.hpp"
#include "ops/core/launching.hpp"
#include "ops/fusion/footprint.hpp"
#include "ops/rope/rotation.hpp"

namespace oldflame::ops {
namespace {

using kernels::FlashDecodingParams;

// Whether both have the same elements in the same places. An axis of one index has no stride.
bool are_same_elements(const Tensor& a, const Tensor& b) {
  for (int axis = 0; axis < kMaxRank; ++axis) {
    if (a.extent[axis] > 1 && a.stride[axis] != b.stride[axis]) return false;
  }
  return a.data == b.data && a.type == b.type && a.extent == b.extent;
}

// F32 [size, heads, tokens].
Tensor token_heads(DevicePtr data, const Extents& shape, int64_t head_stride, int64_t stride) {
  return {data, DType::kF32, shape, {4, head_stride, stride}};
}

// Follows a job back from its result, and describes it in `source`.
bool trace_heads(const RopeJob& job, Tensor heads, int64_t queries, kernels::HeadSource& source) {
  if (job.rope != nullptr) {
    if (!are_same_elements(heads, job.rope->out)) return false;
    source.rotation = rotation_of(*job.rope);
    heads = job.rope->in;
  }
  if (const Norm* const norm = job.norm) {
    if (!are_same_elements(heads, norm->out) || norm->centre || norm->unit_length || norm->bias ||
        (norm->weight && norm->weight->rank() > 1)) {
      return false;
    }
    source.has_norm = true;
    source.norm_epsilon = norm->epsilon;
    source.norm_weight = norm->weight ? norm->weight->data : 0;
    heads = norm->in;
  }
  source.in = {heads.data, heads.stride[2], heads.stride[1], queries * heads.stride[2]};
  return true;
}

bool trace_queries(const RopeJob& job, const Tensor& q, kernels::HeadSource& source) {
  if (job.steps() == 0) return true;
  const int64_t queries = q.extent[1];
  const int64_t batches = q.extent[3];
  const int64_t stride = q.stride[queries > 1 ? 1 : 3];
  if (job.store != nullptr || (batches > 1 && q.stride[3] != queries * stride)) return false;
  const Extents shape = {q.extent[0], q.extent[2], queries * batches, 1, 1, 1, 1, 1};
  return trace_heads(job, token_heads(q.data, shape, q.stride[2], stride), queries, source);
}

// Where a cache lies in a table that has a row, with all the heads, for each cell.
struct CellRange {
  bool operator==(const CellRange&) const = default;

  int64_t table_cells, first, batch_cells;
};

std::optional<CellRange> cells_of(const Tensor& cache, const Tensor& table) {
  const int64_t stride = table.stride[1];
  if (table.type != cache.type || table.rank() > 2 || !table.has_contiguous_rows() ||
      table.extent[0] != cache.extent[0] * cache.extent[2] || stride < table.row_bytes() ||
      table.extent[1] >= kernels::kMaxIndex || cache.data < table.data) {
    return {};
  }
  const auto offset = static_cast<int64_t>(cache.data - table.data);
  const int64_t batch_stride = cache.extent[3] > 1 ? cache.stride[3] : 0;
  if (cache.stride[1] != stride || (cache.extent[2] > 1 && cache.stride[2] != cache.row_bytes()) ||
      offset % stride != 0 || batch_stride < 0 || batch_stride % stride != 0) {
    return {};
  }
  const CellRange range = {table.extent[1], offset / stride, batch_stride / stride};
  const int64_t end = range.first + (cache.extent[3] - 1) * range.batch_cells + cache.extent[1];
  return end <= range.table_cells ? std::optional(range) : std::nullopt;
}

bool trace_new_heads(const RopeJob& job, const Tensor& cache, int64_t tokens,
                     kernels::HeadSource& source) {
  const ScatterRows& store = *job.store;
  if (store.in.type != DType::kF32 || store.in.extent[1] != tokens ||
      !store.in.has_contiguous_rows() || !store.indices.has_contiguous_rows()) {
    return false;
  }
  source.cells = store.indices.data;
  source.cell_type = store.indices.type;
  const Extents shape = {cache.extent[0], cache.extent[2], tokens, 1, 1, 1, 1, 1};
  return trace_heads(job, token_heads(store.in.data, shape, 4 * shape[0], store.in.stride[1]), 0,
                     source);
}

bool values_view_keys(const FusedDecoding& op) {
  const FlashAttention& attention = *op.attention;
  const int64_t size = attention.v.extent[0];
  return op.v.store == nullptr && size <= attention.k.extent[0] &&
         are_same_elements(attention.v, attention.k.slice(0, 0, size));
}

const Tensor* table_of(const RopeJob& job) {
  return job.store != nullptr ? &job.store->table : nullptr;
}

bool is_free_of_races(const FusedDecoding& op) {
  const FlashAttention& attention = *op.attention;
  // The kernel knows which cells of a cache its own store writes.
  Footprint footprint;
  footprint.add({}, {op.q.steps() == 0 ? &attention.q : nullptr,
                     op.k.store == nullptr ? &attention.k : nullptr,
                     op.v.store == nullptr && !values_view_keys(op) ? &attention.v : nullptr,
                     pointer_to(attention.bias.mask), pointer_to(attention.bias.sinks)});
  for (const RopeJob* job : {&op.q, &op.k, &op.v}) {
    if (job->steps() > 0) footprint.add({}, {&job->input()});
    if (job->norm != nullptr) footprint.add({}, {pointer_to(job->norm->weight)});
    if (job->store != nullptr) footprint.add({}, {&job->store->indices});
    if (job->rope != nullptr) {
      footprint.add({}, {&job->rope->positions, pointer_to(job->rope->frequency_factors)});
    }
  }
  return footprint.add({table_of(op.k)}, {}) && footprint.add({table_of(op.v)}, {}) &&
         footprint.add({op.writes_out ? &attention.out : nullptr}, {});
}

// Empty if the kernel cannot do these steps.
std::optional<FlashDecodingParams> fused_params(const FusedDecoding& op) {
  const FlashAttention& attention = *op.attention;
  FlashDecodingParams p = decoding_params(attention);
  p.next = op.next;
  if (!op.writes_out) p.out = {};
  p.values_view_keys = values_view_keys(op);
  if (!trace_queries(op.q, attention.q, p.sources[kernels::kQueryRole])) return {};

  std::optional<CellRange> shared_cells;
  for (const kernels::HeadRole role : {kernels::kKeyRole, kernels::kValueRole}) {
    const RopeJob& job = role == kernels::kKeyRole ? op.k : op.v;
    const Tensor& cache = role == kernels::kKeyRole ? attention.k : attention.v;
    if (job.steps() == 0) continue;
    if (job.store == nullptr || p.tokens > kernels::kMaxNewTokens) return {};
    const std::optional<CellRange> cells = cells_of(cache, job.store->table);
    if (!cells || (shared_cells && cells != shared_cells) ||
        !trace_new_heads(job, cache, p.tokens, p.sources[role])) {
      return {};
    }
    shared_cells = cells;
    p.new_tokens = p.tokens;
    p.table_cells = static_cast<uint32_t>(cells->table_cells);
    p.first_cell = static_cast<uint32_t>(cells->first);
    p.batch_cells = static_cast<uint32_t>(cells->batch_cells);
  }
  return p;
}

}  // namespace

bool can_fuse(const Context& context, const FusedDecoding& op) {
  return op.attention->out.elements() > 0 && is_decoding(context, *op.attention) &&
         fused_params(op) && is_free_of_races(op);
}

void run(Context& context, const FusedDecoding& op) {
  const std::optional<FlashDecodingParams> p = fused_params(op);
  if (!p) throw std::invalid_argument("flash decoding cannot take these steps in one launch");
  launch_decoding(context, *op.attention, *p);
}

}  // namespace oldflame::ops
