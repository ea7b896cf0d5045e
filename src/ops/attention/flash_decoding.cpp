#include "ops/attention/flash_decoding.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "ops/attention/decoding_launch.hpp"
#include "ops/core/real_tensors.hpp"
#include "ops/softmax/score_bias.hpp"

namespace oldflame::ops {
namespace {

using kernels::FlashDecodingParams;

// Up to here, a tile of the prefill kernels would be mostly padding.
constexpr int64_t kMostDecodingRows = 16;
// A larger group goes to those kernels too, so that they read the cache once.
constexpr int64_t kMostDecodingHeads = 8;

int64_t heads_in_group(const FlashAttention& op) { return op.q.extent[2] / op.k.extent[2]; }

bool can_decode_from(const Tensor& cache) {
  return cache.extent[0] <= kernels::kMaxDecodingHead &&
         (is_quantised(cache.type) || is_in_fours(cache));
}

bool has_half_octets(const Tensor& cache) {
  return cache.type == DType::kF16 && cache.extent[0] % 8 == 0 && cache.rows_aligned_to(16);
}

kernels::HeadSource cache_source(const Tensor& cache) {
  return {.type = DType::kF32,
          .size = static_cast<uint32_t>(cache.extent[0]),
          .cache = heads_of(cache),
          .format = kernels::CacheFormat::of(cache.type)};
}

int64_t keys_in_split(const Context& context, const FlashAttention& op, int64_t tiles) {
  const Tuning& tuning = context.tuning();
  const int64_t keys = std::max<int64_t>(op.k.extent[1], 1);
  const int64_t blocks = int64_t{tuning.attention_decode_blocks} * context.info().multiprocessors;
  const bool has_tickets = 4 * tiles <= static_cast<int64_t>(Context::kTicketBytes);
  const int64_t split_bytes = op.out.rows() * kernels::split_row_bytes(op.v.extent[0]);
  const int64_t splits =
      std::min({divide_up(blocks, tiles), has_tickets ? keys / tuning.attention_split_keys : 1,
                static_cast<int64_t>(context.scratch_bytes()) / split_bytes});
  return round_up(divide_up(keys, std::max<int64_t>(splits, 1)), kernels::kDecodingThreads);
}

// A short context has few splits, so smaller tiles give more multiprocessors work. They meet in L2.
uint32_t choose_tile_rows(const Context& context, const FlashDecodingParams& p) {
  constexpr uint32_t kShortContext = 256;
  const int most = p.keys <= kShortContext ? 2 : kernels::decoding_rows(context.info().target);
  return std::bit_ceil(std::min<uint32_t>(p.rows, most));
}

}  // namespace

bool is_decoding(const Context& context, const FlashAttention& op) {
  if (!can_decode_from(op.k) || !can_decode_from(op.v)) return false;
  const int64_t block_rows = kernels::decoding_rows(context.info().target);
  return heads_in_group(op) <= kMostDecodingHeads &&
         op.q.extent[1] * heads_in_group(op) <= std::min(kMostDecodingRows, 4 * block_rows);
}

FlashDecodingParams decoding_params(const FlashAttention& op) {
  Tensor mask = op.bias.mask.value_or(Tensor());
  for (const int axis : {0, 1}) {
    if (mask.extent[axis] == 1) mask.stride[axis] = 0;
  }
  const auto queries = static_cast<uint32_t>(op.q.extent[1]);
  const auto value_octets = static_cast<uint32_t>(divide_up(op.v.extent[0], 8));
  const uint32_t team_warps = std::bit_ceil<uint32_t>(divide_up(value_octets, 32));
  const auto warp_octets = static_cast<uint32_t>(divide_up(value_octets, team_warps));
  const kernels::HeadSource query_source = {
      .in = heads_of(op.q), .type = op.q.type, .size = static_cast<uint32_t>(op.q.extent[0])};
  return {.sources = {cache_source(op.k), cache_source(op.v), query_source},
          .out = heads_of(op.out),
          .mask = heads_of(mask),
          .out_type = op.out.type,
          .mask_type = mask.type,
          .mask_key_stride = mask.stride[0],
          .diagonal = static_cast<int32_t>(op.k.extent[1]),
          .sinks = op.bias.sinks ? op.bias.sinks->data : 0,
          .queries = queries,
          .rows = static_cast<uint32_t>(queries * heads_in_group(op)),
          .tokens = static_cast<uint32_t>(queries * op.q.extent[3]),
          .keys = static_cast<uint32_t>(op.k.extent[1]),
          .group = Divisor::of(heads_in_group(op)),
          .key_heads = Divisor::of(op.k.extent[2]),
          .batches_per_key_batch = Divisor::of(op.q.extent[3] / op.k.extent[3]),
          .mask_heads = Divisor::of(mask.extent[2]),
          .mask_batches = Divisor::of(mask.extent[3]),
          .team_log2 = static_cast<uint32_t>(std::countr_zero(team_warps)),
          .warp_octets = warp_octets,
          .lanes_log2 = std::max<uint32_t>(std::bit_width(warp_octets - 1), 3),
          .scale = op.bias.scale,
          .soft_cap = op.soft_cap,
          .slopes = slopes_of(op.bias, op.q.extent[2])};
}

void launch_decoding(Context& context, const FlashAttention& op, FlashDecodingParams p) {
  constexpr std::array kNames = {"flash_decoding_1", "flash_decoding_2", "flash_decoding_4",
                                 "flash_decoding_8"};
  const uint32_t tile_rows = choose_tile_rows(context, p);
  p.row_tiles = Divisor::of(divide_up(p.rows, tile_rows));
  const int64_t tiles = p.row_tiles.value * op.k.extent[2] * op.q.extent[3];
  p.keys_per_split = static_cast<uint32_t>(keys_in_split(context, op, tiles));
  p.splits = Divisor::of(std::max<int64_t>(divide_up(p.keys, p.keys_per_split), 1));
  if (p.splits.value > 1) {
    p.partials = context.scratch();
    p.tickets = context.tickets();
  }

  // Every block may read its whole range of the cache, and multiply each element by each row.
  const int64_t blocks = tiles * p.splits.value;
  const double elements =
      static_cast<double>(blocks * p.keys_per_split) *
      static_cast<double>(round_up(op.k.extent[0], 64) + (8 << (p.lanes_log2 + p.team_log2)));
  context.launch(
      {"flash_decoding", kNames.at(std::countr_zero(tile_rows)),
       has_half_octets(op.k) && has_half_octets(op.v) ? "f16" : "any"},
      {blocks, kernels::kDecodingThreads, elements * (1.5 * tile_rows + 14), elements * 4}, p);
}

bool can_hand_over(const Context& context, const FlashAttention& op, const Tensor& in) {
  const Tensor by_query = op.out.transposed(1, 2);
  return is_decoding(context, op) && op.out.extent[0] % kernels::kGroupSize == 0 &&
         in.extent[0] == op.out.extent[0] * op.out.extent[2] && is_same_memory(by_query, in);
}

bool try_flash_decoding(Context& context, const FlashAttention& op, const Handover& next) {
  if (!is_decoding(context, op)) return false;
  FlashDecodingParams p = decoding_params(op);
  p.next = next;
  launch_decoding(context, op, p);
  return true;
}

bool try_flash_decoding(Context& context, const Sdpa& op) {
  const SdpaInputs& in = op.in;
  const int64_t queries = in.q.extent[1];
  const int64_t keys = in.k.extent[1];
  if (queries > kMostDecodingRows || in.dropout != 0 || !can_decode_from(in.k) ||
      !can_decode_from(in.v)) {
    return false;
  }
  // Without keys, a mask has no elements either.
  const FlashAttention attention = {
      op.out, in.q, in.k, in.v, {.scale = in.scale, .mask = keys > 0 ? in.mask : std::nullopt}};
  FlashDecodingParams p = decoding_params(attention);
  p.diagonal = static_cast<int32_t>(std::clamp(in.diagonal.value_or(keys), -queries, keys));
  p.log_sum_exp = op.log_sum_exp ? op.log_sum_exp->data : 0;
  launch_decoding(context, attention, p);
  return true;
}

}  // namespace oldflame::ops
