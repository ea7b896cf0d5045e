// What flash attention and flash decoding share: a block's query rows, their mask, and the soft cap
// on scores.
#pragma once

#include "../common/math.cuh"
#include "../softmax/alibi.cuh"
#include "flash_attention.hpp"

namespace oldflame::kernels {

// A (batch, key head) pair, numbered with the key head fastest.
struct Problem {
  DEVICE Problem(const FlashAttentionParams& p, uint32_t number)
      : index(number), batch(number), key_head(p.key_heads.take(batch)) {}

  DEVICE uint32_t head(const FlashAttentionParams& p, uint32_t row) const {
    return key_head * p.group.value + p.group.remainder(row);
  }
  DEVICE Address row_of(const FlashAttentionParams& p, const Heads& tensor, uint32_t row) const {
    return tensor.at(p.group.quotient(row), head(p, row), batch);
  }
  DEVICE Address first_of(const FlashAttentionParams& p, const Heads& cache) const {
    return cache.at(0, key_head, p.batches_per_key_batch.quotient(batch));
  }
  DEVICE Address partial(const FlashAttentionParams& p, uint32_t row, uint32_t split) const {
    const uint32_t slot = (index * p.rows + row) * p.splits.value + split;
    return p.partials + slot * partial_bytes(p.value_size);
  }

  uint32_t index, batch, key_head;
};

// A block's rows and keys.
struct AttentionShare {
  DEVICE AttentionShare(const FlashAttentionParams& p, uint32_t block, uint32_t tile_rows)
      : split(p.splits.take(block)),
        tile(block),
        first_row(p.row_tiles.take(block) * tile_rows),
        problem(p, block),
        first_key(split * p.keys_per_split),
        end_key(min(first_key + p.keys_per_split, p.keys)) {}

  uint32_t split, tile, first_row;
  Problem problem;
  uint32_t first_key, end_key;
};

// Kept in shared memory for each of a block's rows. Rows past the last repeat it.
struct QueryRow {
  DEVICE void locate(const FlashAttentionParams& p, const AttentionShare& share, uint32_t index) {
    const uint32_t row = min(share.first_row + index, p.rows - 1);
    const uint32_t head = share.problem.head(p, row);
    query = share.problem.row_of(p, p.q, row);
    mask = p.mask.at(p.group.quotient(row), p.mask_heads.remainder(head),
                     p.mask_batches.remainder(share.problem.batch));
    slope = slope_of(p.slopes, head);
  }

  Address query, mask;
  float slope;
};

// The mask's bits for kRows rows and kKeys keys, `key_step` apart. No load depends on a condition,
// so all are in flight together.
template <int kRows, int kKeys>
class MaskTile {
 public:
  DEVICE MaskTile(const FlashAttentionParams& p, const AttentionShare& share, const QueryRow* rows,
                  uint32_t first_key, int key_step) {
    if (p.mask.data != 0) {
      UNROLL for (int i = 0; i < kKeys; ++i) {
        const uint32_t key = min(first_key + i * key_step, share.end_key - 1);
        UNROLL for (int r = 0; r < kRows; ++r)
          bits_[i][r] = fetch_half_word(rows[r].mask + 2 * key);
      }
    }
    UNROLL for (int i = 0; i < kKeys; ++i) {
      const bool inside = first_key + i * key_step < share.end_key;
      UNROLL for (uint32_t& bits : bits_[i])
        bits = inside ? bits : kHidden;
    }
  }

  DEVICE bool shows_any() const {
    uint32_t differences = 0;
    UNROLL for (const auto& key : bits_) {
      UNROLL for (const uint32_t bits : key)
        differences |= bits ^ kHidden;
    }
    return differences != 0;
  }

  // A hidden key stays hidden even if its cell of the cache holds no number.
  DEVICE float biased(float score, float slope, int row, int key = 0) const {
    const uint32_t bits = bits_[key][row];
    return bits == kHidden ? kMinusInfinity : fma(slope, widen_half(bits, 0), score);
  }

 private:
  static constexpr uint32_t kHidden = 0xFC00;  // minus infinity

  uint32_t bits_[kKeys][kRows] = {};
};

DEVICE float soft_capped(const FlashAttentionParams& p, float dot) {
  return p.soft_cap * tanh(dot * p.scale * reciprocal(p.soft_cap));
}

}  // namespace oldflame::kernels
