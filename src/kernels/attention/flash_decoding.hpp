// Parameters and tile shapes of flash decoding.
#pragma once

#include "../copy/cache_format.hpp"
#include "../qgemm/handover.hpp"
#include "../rope/rope.hpp"
#include "../softmax/alibi.hpp"

namespace oldflame::kernels {

inline constexpr int kDecodingThreads = 128;  // and keys in a step
inline constexpr int kMaxDecodingHead = 576;
inline constexpr int kMaxNewTokens = 8;

// The most query rows in a block. sm_30 has only 63 registers.
constexpr int decoding_rows(int target) { return target == 30 ? 2 : 8; }

// A split leaves a row's sums, then a vector with their greatest score and their total weight.
constexpr uint32_t split_row_bytes(uint32_t value_size) { return 4 * value_size + 16; }

// The queries, or the new tokens' keys or values, and what is done to each head of them: an RMS
// norm, a rotation and, except for queries, a write to the cache.
struct HeadSource {
  Heads in;
  DType type;
  uint32_t size;
  bool has_norm;
  float norm_epsilon;
  Address norm_weight;  // may be 0
  Rotation rotation;

  Heads cache;
  CacheFormat format;
  Address cells;  // each new token's row of the table that holds the cache; 0 without new tokens
  DType cell_type;
};

enum HeadRole { kKeyRole, kValueRole, kQueryRole, kHeadRoles };

// The query heads that share a key head (GQA) are rows of one problem, (query, head in group), so a
// block reads each key and value once for all of them. A block's index is (batch, key head, split,
// row tile), where a split is a range of keys. Row tiles come last so that they meet in L2.
struct FlashDecodingParams {
  HeadSource sources[kHeadRoles];
  Heads out, mask;  // either may be absent
  DType out_type, mask_type;
  int64_t mask_key_stride;
  int32_t diagonal;  // query i sees keys up to i + diagonal
  Address sinks, log_sum_exp;
  Address partials;  // one for each (batch, key head, row, split), if there are several splits
  Address tickets;   // a word for each tile, which is 0 between launches
  Handover next;
  uint32_t queries, rows, tokens;  // `tokens` counts the queries of all batches
  uint32_t keys, keys_per_split;
  Divisor group, splits, row_tiles, key_heads;
  Divisor batches_per_key_batch, mask_heads, mask_batches;

  // A warp's lanes span at most 256 elements of a value. A team of warps shares out a longer one.
  uint32_t team_log2, warp_octets, lanes_log2;

  uint32_t new_tokens;
  uint32_t table_cells, first_cell, batch_cells;  // of the tables, and where the caches lie in them
  bool values_view_keys;

  float scale, soft_cap;
  Slopes slopes;
};

}  // namespace oldflame::kernels
