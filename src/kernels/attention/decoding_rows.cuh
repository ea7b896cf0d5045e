// The share of a block of flash decoding: its query rows, its keys, and their scores' bias.
#pragma once

#include "../common/elements.cuh"
#include "../common/math.cuh"
#include "../softmax/alibi.cuh"
#include "flash_decoding.hpp"

namespace oldflame::kernels {

inline constexpr int kDecodingWarps = kDecodingThreads / kWarpSize;
// Where a running maximum starts. PyTorch's models hide keys with this very number.
inline constexpr float kLeastScore = -__FLT_MAX__;

// sm_30 has no registers to keep what follows from a thread's index, so there it is found afresh.
DEVICE uint32_t own_thread() { return kTarget == 30 ? opaque(thread_index()) : thread_index(); }
DEVICE uint32_t warp() { return own_thread() / kWarpSize; }
DEVICE uint32_t lane() { return own_thread() % kWarpSize; }

struct DecodingShare {
  DEVICE DecodingShare(const FlashDecodingParams& p, uint32_t block, uint32_t tile_rows) {
    const uint32_t row_tile = p.row_tiles.take(block);
    split = p.splits.take(block);
    problem = block;
    key_head = p.key_heads.take(block);
    batch = block;
    tile = problem * p.row_tiles.value + row_tile;
    first_row = row_tile * tile_rows;
    first_key = split * p.keys_per_split;
    end_key = min(first_key + p.keys_per_split, p.keys);
    const uint32_t key_batch = p.batches_per_key_batch.quotient(batch);
    first_cell = p.first_cell + key_batch * p.batch_cells;
    UNROLL for (int role = kKeyRole; role <= kValueRole; ++role)
      caches[role] = p.sources[role].cache.at(0, key_head, key_batch);
  }
  DecodingShare() = default;

  DEVICE uint32_t head(const FlashDecodingParams& p, uint32_t row) const {
    return key_head * p.group.value + p.group.remainder(row);
  }
  DEVICE Address partial(const FlashDecodingParams& p, uint32_t row, uint32_t of_split) const {
    const uint32_t slot = (problem * p.rows + row) * p.splits.value + of_split;
    return p.partials + slot * split_row_bytes(p.sources[kValueRole].size);
  }

  Address caches[2];  // key 0 and value 0
  uint32_t problem, batch, key_head, tile, split;
  uint32_t first_row, first_key, end_key;
  uint32_t first_cell;  // that of key 0
};

// Rows past the last repeat it.
struct DecodingRow {
  DEVICE DecodingRow(const FlashDecodingParams& p, const DecodingShare& share, uint32_t index) {
    const uint32_t row = min(share.first_row + index, p.rows - 1);
    const uint32_t query = p.group.quotient(row);
    const uint32_t head = share.head(p, row);
    mask = p.mask.at(query, p.mask_heads.remainder(head), p.mask_batches.remainder(share.batch));
    slope = p.slopes.log2_ratio != 0 ? slope_of(p.slopes, head) : 1;
    end_key = min<int32_t>(share.end_key, static_cast<int32_t>(query) + p.diagonal + 1);
  }
  DecodingRow() = default;

  Address mask;
  float slope;
  int32_t end_key;
};

// What is added to one key's score in each row. No load depends on the key, so all are in flight
// together.
template <int kRows>
class KeyBias {
 public:
  DEVICE KeyBias(const FlashDecodingParams& p, const DecodingRow* rows, uint32_t key, bool hidden) {
    if (p.mask.data != 0) read(p.mask_type, rows, min(key, p.keys - 1) * p.mask_key_stride);
    UNROLL for (int r = 0; r < kRows; ++r) {
      const bool seen = !hidden && static_cast<int32_t>(key) < rows[r].end_key;
      added_[r] = seen ? added_[r] * rows[r].slope : kMinusInfinity;
    }
  }

  DEVICE bool shows_any() const {
    bool any = false;
    UNROLL for (const float added : added_)
      any |= added != kMinusInfinity;
    return any;
  }

  // Turns dot products into scores. A hidden key stays hidden even if its cell holds no number.
  DEVICE void apply(const FlashDecodingParams& p, float (&dots)[kRows]) const {
    if (p.soft_cap != 0) {
      UNROLL for (float& dot : dots)
        dot = tanh(dot * p.scale * reciprocal(p.soft_cap));
    }
    UNROLL for (int r = 0; r < kRows; ++r) {
      const float score = fma(dots[r], p.soft_cap != 0 ? p.soft_cap : p.scale, added_[r]);
      dots[r] = added_[r] == kMinusInfinity ? kMinusInfinity : score;
    }
  }

 private:
  DEVICE void read(DType type, const DecodingRow* rows, Address offset) {
    if (type == DType::kF32) {
      UNROLL for (int r = 0; r < kRows; ++r)
        added_[r] = fetch_float(rows[r].mask + offset);
    } else if (type == DType::kBool) {
      UNROLL for (int r = 0; r < kRows; ++r)
        added_[r] = fetch_byte(rows[r].mask + offset) != 0 ? 0 : kMinusInfinity;
    } else {
      UNROLL for (int r = 0; r < kRows; ++r) {
        const uint32_t bits = fetch_half_word(rows[r].mask + offset);
        added_[r] = type == DType::kF16 ? widen_half(bits, 0) : widen_bfloat(bits, 0);
      }
    }
  }

  float added_[kRows] = {};
};

}  // namespace oldflame::kernels
