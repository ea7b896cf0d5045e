#include "ops/attention/flash_attention.hpp"

#include "kernels/attention/flash_attention.hpp"
#include "kernels/attention/flash_decoding.hpp"
#include "ops/attention/flash_decoding.hpp"
#include "ops/core/real_tensors.hpp"
#include "ops/softmax/score_bias.hpp"

namespace oldflame::ops {
namespace {

using kernels::kAttentionTileKeys;

static_assert(4 * kernels::kMaxSplitTiles <= Context::kTicketBytes);

Refusal refuse_cache(std::string_view role, const Tensor& cache) {
  if (auto no = refuse_unless_plain(role, cache)) return no;
  if (!(is_float(cache.type) || can_quantise_to(cache.type)) || !cache.has_contiguous_rows()) {
    return refuse(role, cache,
                  "be F32, F16, BF16, Q8_0, Q5_1, Q5_0, Q4_1, Q4_0 or IQ4_NL with contiguous rows");
  }
  if (cache.extent[0] == 0 || cache.extent[0] % 8 != 0 ||
      cache.extent[0] > kernels::kMaxDecodingHead) {
    return refuse(role, cache, "have a head size that is a multiple of 8, up to 576");
  }
  return {};
}

bool is_aligned_f16(const Tensor& cache) {
  return cache.type == DType::kF16 && cache.rows_aligned_to(16);
}

struct Plan {
  Kernel kernel;
  int tile_rows;
  int blocks_per_multiprocessor;
};

int64_t group_of(const FlashAttention& op) { return op.q.extent[2] / op.k.extent[2]; }

Plan choose_kernel(const Context& context, const FlashAttention& op) {
  const runtime::DeviceInfo& card = context.info();
  const Tuning& tuning = context.tuning();
  const std::string_view variant = is_aligned_f16(op.k) && is_aligned_f16(op.v) ? "f16" : "any";
  const int prefill_rows = kernels::attention_tile_rows(card.target);
  const int64_t size = op.v.extent[0];
  const char* name = size <= 64    ? "flash_attention_64"
                     : size <= 128 ? "flash_attention_128"
                                   : "flash_attention_256";
  return {{"flash_attention", name, variant}, prefill_rows, tuning.attention_prefill_blocks};
}

}  // namespace

Refusal refusal(const FlashAttention& op) {
  if (auto no = refuse_unless_float_rows("queries", op.q)) return no;
  if (auto no = refuse_unless_float_rows("output", op.out)) return no;
  if (auto no = refuse_cache("keys", op.k)) return no;
  if (auto no = refuse_cache("values", op.v)) return no;
  for (const Tensor* cache : {&op.k, &op.v}) {
    if (std::max(op.k.extent[0], op.v.extent[0]) > kernels::kMaxHeadSize && is_float(cache->type) &&
        !is_in_fours(*cache)) {
      return refuse("cache", *cache, "have aligned rows if a head has over 256 elements");
    }
  }
  if (op.k.extent[0] != op.q.extent[0] || op.k.elements() == 0 || op.q.rank() > 4 ||
      !repeats_to(op.k, op.q.extent, 2)) {
    return refuse("keys", op.k, "have the size of, and heads that divide, " + describe(op.q));
  }
  if (in_items(op.v, 1, 0).extent != in_items(op.k, 1, 0).extent) {
    return refuse("values", op.v, "be one for each of the keys, " + describe(op.k));
  }
  if (op.out.extent != in_items(op.q, op.v.extent[0], 0).extent) {
    return refuse("output", op.out, "have one value for each of the queries, " + describe(op.q));
  }
  if (op.bias.mask && op.bias.mask->type != DType::kF16) {
    return refuse("mask", *op.bias.mask, "be F16");
  }
  if (auto no = refuse_bias(op.bias, in_items(op.q, op.k.extent[1], 0).extent)) return no;
  return refuse_if_too_many(std::max(op.out.elements(), 2 * op.k.extent[1]));
}

void run(Context& context, const FlashAttention& op) { run(context, op, {}); }

void run(Context& context, const FlashAttention& op, const Handover& next) {
  require("attention", refusal(op));
  if (op.out.elements() == 0 || try_flash_decoding(context, op, next)) return;

  const int64_t keys = op.k.extent[1];
  const int64_t value_size = op.v.extent[0];
  const int64_t group = group_of(op);
  const int64_t rows = op.q.extent[1] * group;
  const Plan plan = choose_kernel(context, op);
  const int64_t row_tiles = divide_up(rows, plan.tile_rows);
  const int64_t tiles = row_tiles * op.k.extent[2] * op.q.extent[3];

  const int64_t split_bytes = op.out.rows() * kernels::partial_bytes(value_size);
  const int64_t most_splits = std::min(
      {divide_up(int64_t{plan.blocks_per_multiprocessor} * context.info().multiprocessors, tiles),
       tiles <= kernels::kMaxSplitTiles ? keys / context.tuning().attention_split_keys : 1,
       static_cast<int64_t>(context.scratch_bytes()) / split_bytes});
  const int64_t keys_per_split =
      round_up(divide_up(keys, std::max<int64_t>(most_splits, 1)), kAttentionTileKeys);
  const int64_t splits = divide_up(keys, keys_per_split);

  const Tensor mask = op.bias.mask.value_or(Tensor());
  const kernels::FlashAttentionParams p = {
      .out = heads_of(op.out),
      .q = heads_of(op.q),
      .k = heads_of(op.k),
      .v = heads_of(op.v),
      .mask = heads_of(mask),
      .sinks = op.bias.sinks ? op.bias.sinks->data : 0,
      .partials = splits > 1 ? context.scratch() : 0,
      .tickets = splits > 1 ? context.tickets() : 0,
      .next = next,
      .key_type = op.k.type,
      .value_type = op.v.type,
      .key_size = static_cast<uint32_t>(op.k.extent[0]),
      .value_size = static_cast<uint32_t>(value_size),
      .queries = static_cast<uint32_t>(op.q.extent[1]),
      .rows = static_cast<uint32_t>(rows),
      .keys = static_cast<uint32_t>(keys),
      .keys_per_split = static_cast<uint32_t>(keys_per_split),

      .group = Divisor::of(group),
      .splits = Divisor::of(splits),
      .row_tiles = Divisor::of(row_tiles),
      .key_heads = Divisor::of(op.k.extent[2]),
      .batches_per_key_batch = Divisor::of(op.q.extent[3] / op.k.extent[3]),
      .mask_heads = Divisor::of(mask.extent[2]),
      .mask_batches = Divisor::of(mask.extent[3]),

      .scale = op.bias.scale,
      .soft_cap = op.soft_cap,
      .slopes = slopes_of(op.bias, op.q.extent[2])};

  // Every block may read its whole range of the cache, and multiply each element by each row.
  const double elements =
      static_cast<double>(tiles * splits * keys_per_split) *
      static_cast<double>(round_up(op.k.extent[0], 64) + round_up(value_size, 128));
  context.launch(plan.kernel,
                 {tiles * splits, kernels::kAttentionThreads,
                  elements * (1.5 * plan.tile_rows + 10), elements * 4},
                 p);
}

}  // namespace oldflame::ops
