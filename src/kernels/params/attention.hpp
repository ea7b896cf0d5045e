// Parameters and shapes of the attention kernels.
#pragma once

#include "pointwise.hpp"

namespace oldflame::kernels {

inline constexpr int kAttentionThreads = 128;
inline constexpr int kAttentionTileKeys = kAttentionThreads;
inline constexpr int kMaxHeadSize = 256;

// Query rows in a block: at most, of the decode kernels, and of the tiled kernel. sm_30 has only 63
// registers.
constexpr int attention_decode_rows(int target) { return target == 30 ? 2 : 8; }
constexpr int attention_tile_rows(int target) { return target == 30 ? 16 : 32; }

// [head size, index, heads, batches]
struct Heads {
  Address data;
  int64_t stride, head_stride, batch_stride;

  constexpr Address at(uint32_t index, uint32_t head, uint32_t batch) const {
    return data + index * stride + head * head_stride + batch * batch_stride;
  }
};

// The query heads that share a key head are rows of one problem, (query, head in group), so a block
// reads each key and value once for all of them. A block's index is (batch, key head, row tile,
// split), where a split is a range of keys.
struct AttentionParams {
  Heads out, q, k, v, mask;
  Address sinks;
  // With several splits, each (batch, key head, row, split) leaves value_size sums here, then its
  // greatest score and its total weight.
  Address partials;
  DType key_type, value_type;
  uint32_t key_size;
  Divisor value_size;
  uint32_t keys, keys_per_split;
  Divisor rows, group, splits, row_tiles, key_heads;
  Divisor batches_per_key_batch, mask_heads, mask_batches;
  uint32_t outputs;  // elements of `out`
  float scale, soft_cap;
  Slopes slopes;
};

}  // namespace oldflame::kernels
