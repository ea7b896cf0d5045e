// Parameters and tile shapes of flash attention's forward pass, for every host.
#pragma once

#include "../common/addressing.hpp"
#include "../softmax/alibi.hpp"

namespace oldflame::kernels {

inline constexpr int kForwardThreads = 128;

enum class AttentionEngine : uint8_t { kFloat, kHalf2, kTensorCore };

// The fastest engine of a target, which F16 keys and values get.
constexpr AttentionEngine f16_attention_engine(int target) {
  if (target >= 70) return AttentionEngine::kTensorCore;
  return target == 60 ? AttentionEngine::kHalf2 : AttentionEngine::kFloat;
}

// Kernels are named after their width: how many elements of each value a block sums. Wider values
// are cut into slices, whose blocks each work out all the scores. sm_30 has only 63 registers.
constexpr int widest_forward_kernel(AttentionEngine engine, int target) {
  if (target == 30) return 128;
  return engine == AttentionEngine::kTensorCore ? 256 : 512;
}

// The query rows of a block, and the keys that it takes at once.
struct ForwardTile {
  int rows, keys;
};

constexpr ForwardTile forward_tile(AttentionEngine engine, int target, int width) {
  if (engine == AttentionEngine::kTensorCore) {
    return {width <= 128 ? 128 : 64, width == 64 ? 64 : 32};
  }
  if (target == 30) return {16, 128};
  return {width <= 128 ? 64 : 32, 128};
}

// Merging would spill on sm_30, whose few multiprocessors are soon full anyway.
constexpr bool splits_keys(int target) { return target > 30; }

// A split of the keys leaves each thread's sums, and a maximum and a total for each of its rows.
constexpr uint32_t forward_partial_bytes(ForwardTile tile, int width) {
  return 4 * (tile.rows * width + 2 * 8 * kForwardThreads);
}

// `group` query heads that share their keys and their mask are rows of one problem, (query, head in
// group), so a block reads each key and value once for all of them. A block's index is (batch,
// group, row tile, slice, split), where a split is a range of keys.
struct FlashForwardParams {
  Heads out, q, k, v, mask;
  Address sinks;
  Address log_sum_exp;  // [queries, heads, batches]
  Address partials;     // for each block, if there are several splits
  Address tickets;      // a word for each tile, which is 0 between launches
  DType query_type;     // the output's too
  DType key_type, value_type, mask_type;
  int32_t key_size, value_size;
  int32_t queries, rows, keys, keys_per_split;
  int32_t diagonal;        // query i sees keys up to i + diagonal, which is from -queries to keys
  uint32_t mask_key_step;  // in elements
  // Two minus infinities, if the mask has 16-bit elements in rows of aligned vectors; otherwise 0.
  uint32_t hidden_pair;
  Divisor group, splits, slices, row_tiles, groups;
  Divisor groups_per_key_head, batches_per_key_batch, mask_heads, mask_batches;

  float scale, soft_cap;
  Slopes slopes;
  // Powers of two that bring quantised keys and values into FP16's range on their way to the tensor
  // cores. `scale` and `out_scale` undo them.
  float key_factor, value_factor;
  float out_scale;

  uint32_t drop_below;  // of 2^16
  uint64_t seed, offset;
};

}  // namespace oldflame::kernels
