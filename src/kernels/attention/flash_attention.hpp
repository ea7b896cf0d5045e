// Parameters and tile shapes of flash attention and flash decoding over a KV cache.
#pragma once

#include "../common/block_sizes.hpp"
#include "../qgemm/handover.hpp"
#include "../softmax/alibi.hpp"

namespace oldflame::kernels {

inline constexpr int kAttentionThreads = 128;
inline constexpr int kAttentionTileKeys = kAttentionThreads;
inline constexpr int kMaxHeadSize = 256;

// Query rows in a block: at most, of the decode kernels, and of the prefill kernel. sm_30 has only
// 63 registers.
constexpr int attention_decode_rows(int target) { return target == 30 ? 2 : 8; }
constexpr int attention_tile_rows(int target) { return target == 30 ? 16 : 32; }

inline constexpr int kMaxSplitTiles = 1024;

// A split leaves a row's sums, then a vector with their greatest score and their total weight.
constexpr uint32_t partial_bytes(uint32_t value_size) { return 4 * value_size + 16; }

// The query heads that share a key head (GQA) are rows of one problem, (query, head in group), so a
// block reads each key and value once for all of them. A block's index is (batch, key head, row
// tile, split), where a split is a range of keys.
struct FlashAttentionParams {
  Heads out, q, k, v, mask;
  Address sinks;
  Address partials;  // one for each (batch, key head, row, split), if there are several splits
  Address tickets;   // a word for each tile, which is 0 between launches
  Handover next;
  DType key_type, value_type;
  uint32_t key_size, value_size, queries, rows;
  uint32_t keys, keys_per_split;
  Divisor group, splits, row_tiles, key_heads;
  Divisor batches_per_key_batch, mask_heads, mask_batches;

  float scale, soft_cap;
  Slopes slopes;
};

}  // namespace oldflame::kernels
