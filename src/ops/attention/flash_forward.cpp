#include "ops/attention/flash_forward.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <utility>

#include "ops/attention/decoding_launch.hpp"
#include "ops/core/real_tensors.hpp"
#include "ops/softmax/score_bias.hpp"

namespace oldflame::ops {
namespace {

using kernels::FlashForwardParams;
using kernels::ForwardTile;

struct Operands {
  const Tensor& out;
  const Tensor& q;
  const Tensor& k;
  const Tensor& v;
  const std::optional<Tensor>& mask;
};

struct Module {
  std::string_view variant;
  AttentionEngine engine = AttentionEngine::kFloat;
};

bool has_f16_octets(const Tensor& rows) {
  return rows.type == DType::kF16 && rows.extent[0] > 0 && rows.extent[0] % 8 == 0 &&
         rows.rows_aligned_to(16);
}

Module choose_module(const Context& context, const Operands& in) {
  if (!is_in_fours(in.q) || !is_in_fours(in.out)) return {"any"};
  const AttentionEngine fastest = kernels::f16_attention_engine(context.info().target);
  const bool tensor_cores = fastest == AttentionEngine::kTensorCore;
  // F16 queries come from PyTorch and ONNX Runtime, whose sums must be FP32.
  if (has_f16_octets(in.k) && has_f16_octets(in.v) && (tensor_cores || in.q.type == DType::kF32)) {
    return {"f16", fastest};
  }
  const auto fits_f16 = [](DType type) { return type == DType::kF16 || is_quantised(type); };
  if (is_in_fours(in.k) && is_in_fours(in.v)) return {"floats"};
  if (tensor_cores && fits_f16(in.k.type) && fits_f16(in.v.type)) return {"quantised", fastest};
  return {"any"};
}

// A quantised element is an F16 scale times a code of up to 8 or 5 bits. What this factor rounds
// away is no more than the scale's own last place does.
float factor_into_f16(DType type) {
  if (!is_quantised(type)) return 1;
  return type == DType::kQ8_0 || type == DType::kIQ4_NL ? 0x1p-7F : 0x1p-5F;
}

// With strides of 0 along the axes that it is broadcast over.
Tensor broadcast_mask(const std::optional<Tensor>& given) {
  Tensor mask = given.value_or(Tensor());
  for (int axis = 0; axis < 4; ++axis) {
    if (mask.extent[axis] == 1) mask.stride[axis] = 0;
  }
  return mask;
}

uint32_t hidden_pair(const Tensor& mask) {
  if (mask.data == 0 || mask.stride[0] != 2 || !mask.rows_aligned_to(16) ||
      !std::in_range<uint32_t>(mask.stride[1])) {
    return 0;
  }
  if (mask.type == DType::kF16) return 0xFC00FC00;
  return mask.type == DType::kBF16 ? 0xFF80FF80 : 0;
}

// Splitting the keys evens out the multiprocessors' loads, but each block has a start and an end.
int64_t choose_split_keys(const Context& context, int64_t tiles, int64_t keys, ForwardTile tile,
                          int width) {
  constexpr int64_t kOverheadKeys = 192;
  if (!kernels::splits_keys(context.info().target)) return keys;
  const Tuning& tuning = context.tuning();
  const int64_t room = static_cast<int64_t>(context.scratch_bytes()) /
                       (tiles * kernels::forward_partial_bytes(tile, width));
  const bool has_tickets = 4 * tiles <= static_cast<int64_t>(Context::kTicketBytes);
  const int64_t most = has_tickets ? std::min(room, keys / tuning.attention_split_keys) : 1;
  int64_t best = keys;
  int64_t least_cost = std::numeric_limits<int64_t>::max();
  for (int64_t splits = 1; splits <= most; ++splits) {
    const int64_t each = round_up(divide_up(keys, splits), tile.keys);
    const int64_t blocks = divide_up(tiles * divide_up(keys, each), context.info().multiprocessors);
    const int64_t cost =
        std::max<int64_t>(blocks, tuning.attention_prefill_blocks) * (each + kOverheadKeys);
    if (cost < least_cost) {
      least_cost = cost;
      best = each;
    }
  }
  return best;
}

// `p` comes with what is done to the scores, and is given the rest.
void launch(Context& context, const Operands& in, FlashForwardParams p) {
  constexpr std::array kNames = {"flash_attention_64", "flash_attention_128", "flash_attention_256",
                                 "flash_attention_512"};
  const int target = context.info().target;
  const auto [variant, engine] = choose_module(context, in);
  const int64_t key_size = in.k.extent[0];
  const int64_t value_size = in.v.extent[0];
  int64_t wanted = std::max<int64_t>(value_size, 64);
  if (engine == AttentionEngine::kTensorCore) {
    // Only the widest kernel has room for queries of more than 128 elements.
    if (key_size > 128) wanted = std::max(wanted, key_size);
    p.key_factor = factor_into_f16(in.k.type);
    p.value_factor = factor_into_f16(in.v.type);
    p.scale /= p.key_factor;
    p.out_scale /= p.value_factor;
  }
  const unsigned width = std::bit_ceil<unsigned>(
      std::min<int64_t>(wanted, kernels::widest_forward_kernel(engine, target)));
  const ForwardTile tile = kernels::forward_tile(engine, target, static_cast<int>(width));

  const Tensor mask = broadcast_mask(in.mask);
  const int64_t heads_per_key_head = in.q.extent[2] / in.k.extent[2];
  const int64_t group = mask.extent[2] == 1 && p.drop_below == 0 ? heads_per_key_head : 1;
  const int64_t rows = in.q.extent[1] * group;
  const int64_t keys = std::max<int64_t>(in.k.extent[1], 1);
  p.group = Divisor::of(group);
  p.slices = Divisor::of(divide_up(value_size, width));
  p.row_tiles = Divisor::of(divide_up(rows, tile.rows));
  p.groups = Divisor::of(in.q.extent[2] / group);
  const int64_t tiles = in.q.extent[3] * p.groups.value * p.row_tiles.value * p.slices.value;
  const int64_t split_keys = choose_split_keys(context, tiles, keys, tile, static_cast<int>(width));
  p.splits = Divisor::of(divide_up(keys, split_keys));
  if (p.splits.value > 1) {
    p.partials = context.scratch();
    p.tickets = context.tickets();
  }

  p.out = heads_of(in.out);
  p.q = heads_of(in.q);
  p.k = heads_of(in.k);
  p.v = heads_of(in.v);
  p.mask = heads_of(mask);
  p.query_type = in.q.type;
  p.key_type = in.k.type;
  p.value_type = in.v.type;
  p.mask_type = mask.type;
  p.key_size = static_cast<int32_t>(key_size);
  p.value_size = static_cast<int32_t>(value_size);
  p.queries = static_cast<int32_t>(in.q.extent[1]);
  p.rows = static_cast<int32_t>(rows);
  p.keys = static_cast<int32_t>(in.k.extent[1]);
  p.keys_per_split = static_cast<int32_t>(split_keys);
  p.mask_key_step = step_of(mask, 0);
  p.hidden_pair = hidden_pair(mask);
  p.groups_per_key_head = Divisor::of(heads_per_key_head / group);
  p.batches_per_key_batch = Divisor::of(in.q.extent[3] / in.k.extent[3]);
  p.mask_heads = Divisor::of(mask.extent[2]);
  p.mask_batches = Divisor::of(mask.extent[3]);

  // Every block may read its whole range of the keys, and multiply each element by each row.
  const int64_t blocks = tiles * p.splits.value;
  const double elements = static_cast<double>(blocks) *
                          static_cast<double>(round_up(split_keys, tile.keys)) *
                          static_cast<double>(round_up(key_size, 128) + width + 64);
  context.launch(
      {"flash_attention", kNames.at(std::countr_zero(width / 64)), variant},
      {blocks, kernels::kForwardThreads, elements * (1.5 * tile.rows + 10), elements * 4}, p);
}

Operands operands_of(const FlashAttention& op) { return {op.out, op.q, op.k, op.v, op.bias.mask}; }
Operands operands_of(const Sdpa& op) { return {op.out, op.in.q, op.in.k, op.in.v, op.in.mask}; }

}  // namespace

AttentionEngine forward_engine(const Context& context, const FlashAttention& op) {
  if (is_decoding(context, op)) return AttentionEngine::kFloat;
  return choose_module(context, operands_of(op)).engine;
}

AttentionEngine forward_engine(const Context& context, const Sdpa& op) {
  return choose_module(context, operands_of(op)).engine;
}

int32_t diagonal_of(const SdpaInputs& in) {
  const int64_t keys = in.k.extent[1];
  return static_cast<int32_t>(std::clamp(in.diagonal.value_or(keys), -in.q.extent[1], keys));
}

uint32_t drop_below_of(const SdpaInputs& in) {
  return static_cast<uint32_t>(std::lround(in.dropout * 0x1p16));
}

float kept_scale_of(const SdpaInputs& in) {
  return in.dropout < 1 ? static_cast<float>(1 / (1 - in.dropout)) : 0;
}

void run_flash_forward(Context& context, const FlashAttention& op) {
  launch(context, operands_of(op),
         {.sinks = op.bias.sinks ? op.bias.sinks->data : 0,
          .diagonal = static_cast<int32_t>(op.k.extent[1]),
          .scale = op.bias.scale,
          .soft_cap = op.soft_cap,
          .slopes = slopes_of(op.bias, op.q.extent[2]),
          .out_scale = 1});
}

void run_flash_forward(Context& context, const Sdpa& op) {
  const SdpaInputs& in = op.in;
  launch(context, operands_of(op),
         {.log_sum_exp = op.log_sum_exp ? op.log_sum_exp->data : 0,
          .diagonal = diagonal_of(in),
          .scale = in.scale,
          .out_scale = kept_scale_of(in),
          .drop_below = drop_below_of(in),
          .seed = in.seed,
          .offset = in.offset});
}

}  // namespace oldflame::ops
