// What the attention kernels share: finding a block's rows, scoring, and writing results.
#pragma once

#include "../common/math.cuh"
#include "../params/attention.hpp"

namespace oldflame::kernels {

// A (batch, key head) pair, numbered with the key head fastest.
struct Problem {
  DEVICE Problem(const AttentionParams& p, uint32_t number)
      : index(number), batch(number), key_head(p.key_heads.take(batch)) {}

  DEVICE uint32_t head(const AttentionParams& p, uint32_t row) const {
    return key_head * p.group.value + p.group.remainder(row);
  }
  DEVICE Address row_of(const AttentionParams& p, const Heads& tensor, uint32_t row) const {
    return tensor.at(p.group.quotient(row), head(p, row), batch);
  }
  DEVICE Address first_of(const AttentionParams& p, const Heads& cache) const {
    return cache.at(0, key_head, p.batches_per_key_batch.quotient(batch));
  }
  DEVICE Address partial(const AttentionParams& p, uint32_t row, uint32_t split) const {
    const uint32_t slot = (index * p.rows.value + row) * p.splits.value + split;
    return p.partials + slot * (p.value_size.value + 2) * 4;
  }

  uint32_t index, batch, key_head;
};

// A block's rows and keys.
struct AttentionShare {
  DEVICE AttentionShare(const AttentionParams& p, uint32_t block, uint32_t tile_rows)
      : split(p.splits.take(block)),
        first_row(p.row_tiles.take(block) * tile_rows),
        problem(p, block),
        first_key(split * p.keys_per_split),
        end_key(min(first_key + p.keys_per_split, p.keys)) {}

  uint32_t split, first_row;
  Problem problem;
  uint32_t first_key, end_key;
};

// Kept in shared memory for each of a block's rows. Rows past the last repeat it.
struct QueryRow {
  DEVICE void locate(const AttentionParams& p, const AttentionShare& share, uint32_t index) {
    const uint32_t row = min(share.first_row + index, p.rows.value - 1);
    const uint32_t head = share.problem.head(p, row);
    query = share.problem.row_of(p, p.q, row);
    mask = p.mask.at(p.group.quotient(row), p.mask_heads.remainder(head),
                     p.mask_batches.remainder(share.problem.batch));
    slope = slope_of(p.slopes, head);
  }

  DEVICE float bias(const AttentionParams& p, const AttentionShare& share, uint32_t key) const {
    if (key >= share.end_key) return kMinusInfinity;
    return p.mask.data != 0 ? slope * widen_half(fetch_half_word(mask + 2 * key), 0) : 0;
  }

  Address query, mask;
  float slope;
};

DEVICE float soft_capped(const AttentionParams& p, float dot) {
  return p.soft_cap * tanh(dot * p.scale * reciprocal(p.soft_cap));
}

// A masked key stays masked even if its cell of the cache holds no number.
DEVICE float biased(float score, float bias) {
  return bias == kMinusInfinity ? kMinusInfinity : score + bias;
}

// What turns a row's weighted sum into its output, given its greatest score and its total weight.
DEVICE float normaliser(const AttentionParams& p, uint32_t head, float greatest, float total) {
  if (p.sinks != 0) total += exp(load<float>(p.sinks + 4 * head) - greatest);
  return total != 0 ? reciprocal(total) : 0;
}

// Where a block leaves one row: the output, or with several splits its slot among the partials.
struct RowWriter {
  // One thread of each row is the `leader`.
  DEVICE RowWriter(const AttentionParams& p, const AttentionShare& share, uint32_t row,
                   float greatest, float total, bool leader) {
    if (p.splits.value == 1) {
      address = share.problem.row_of(p, p.out, row);
      factor = normaliser(p, share.problem.head(p, row), greatest, total);
      return;
    }
    address = share.problem.partial(p, row, share.split);
    if (leader) {
      write(p.value_size.value, greatest);
      write(p.value_size.value + 1, total);
    }
  }

  DEVICE void write(uint32_t element, float sum) const {
    store(address + 4 * element, sum * factor);
  }

  Address address;
  float factor = 1;
};

}  // namespace oldflame::kernels
