// The epilogue of flash attention and flash decoding. With several splits, each block leaves
// partial sums, and the last block of a tile to finish merges them: no second launch is needed.
#pragma once

#include "../qgemm/handover.cuh"
#include "query_rows.cuh"

namespace oldflame::kernels {

inline constexpr int kAttentionWarps = kAttentionThreads / kWarpSize;

// One row's results, as a weighted sum with its greatest score and its total weight.
class RowWriter {
 public:
  // To the output.
  DEVICE RowWriter(const FlashAttentionParams& p, const Problem& problem, uint32_t row,
                   float greatest, float total)
      : p_(p), address_(problem.row_of(p, p.out, row)) {
    const uint32_t head = problem.head(p, row);
    if (p.sinks != 0) total += exp(load<float>(p.sinks + 4 * head) - greatest);
    factor_ = total != 0 ? reciprocal(total) : 0;
    column_ = problem.batch * p.queries + p.group.quotient(row);
    first_element_ = head * p.value_size;
    hands_over_ = p.next.data != 0;
  }

  // To the output or, with several splits, to this one's slot. One thread of a row is the `leader`.
  static DEVICE RowWriter of_block(const FlashAttentionParams& p, const AttentionShare& share,
                                   uint32_t row, float greatest, float total, bool leader) {
    if (p.splits.value == 1) return {p, share.problem, row, greatest, total};
    const Address slot = share.problem.partial(p, row, share.split);
    if (leader) store(slot + 4 * p.value_size, Float4{greatest, total});
    return {p, slot};
  }

  DEVICE void write(uint32_t element, Float4 sums) const {
    if (element >= p_.value_size) return;
    UNROLL for (int e = 0; e < 4; ++e) {
      store<float>(address_ + 4 * (element + e), sums[e] * factor_);
    }
  }

  // A warp writes the whole row, and hands it over; `sums_at` gives four sums from an element on.
  template <typename Sums>
  DEVICE void write_by_warp(Sums sums_at) const {
    NO_UNROLL for (uint32_t first = 0; first < p_.value_size; first += 4 * kWarpSize) {
      const uint32_t element = first + 4 * (thread_index() % kWarpSize);
      const bool present = element < p_.value_size;
      const Float4 sums = present ? sums_at(element) : Float4{};
      write(element, sums);
      if (hands_over_) {
        hand_over(p_.next, column_, first_element_ + element, sums * factor_, present);
      }
    }
  }

 private:
  DEVICE RowWriter(const FlashAttentionParams& p, Address slot) : p_(p), address_(slot) {}

  const FlashAttentionParams& p_;
  Address address_;
  float factor_ = 1;
  uint32_t column_ = 0;
  uint32_t first_element_ = 0;
  bool hands_over_ = false;
};

// Every thread calls this once the block has written its rows.
DEVICE void merge_splits(const FlashAttentionParams& p, const AttentionShare& share,
                         uint32_t tile_rows) {
  if (p.splits.value == 1 || !is_last_to_arrive(p.tickets + 4 * share.tile, p.splits.value)) return;

  const uint32_t end = min(share.first_row + tile_rows, p.rows);
  const uint32_t slot_bytes = partial_bytes(p.value_size);
  NO_UNROLL for (uint32_t row = share.first_row + thread_index() / kWarpSize; row < end;
                 row += kAttentionWarps) {
    const Address slots = share.problem.partial(p, row, 0);
    const auto part = [&](uint32_t split, uint32_t element) {
      return load_from_other_blocks(slots + split * slot_bytes + 4 * element);
    };
    float own_greatest = kLowestScore;
    float own_total = 0;
    NO_UNROLL for (uint32_t split = thread_index() % kWarpSize; split < p.splits.value;
                   split += kWarpSize) {
      const Float4 range = part(split, p.value_size);
      const float next = max(own_greatest, range.x);
      own_total = fma(own_total, exp(own_greatest - next), range.y * exp(range.x - next));
      own_greatest = next;
    }
    const float greatest = reduce_lanes<Max>(own_greatest);
    const float total = reduce_lanes<Sum>(own_total * exp(own_greatest - greatest));

    RowWriter(p, share.problem, row, greatest, total).write_by_warp([&](uint32_t element) {
      Float4 sums = {};
      constexpr uint32_t kInFlight = 4;
      NO_UNROLL for (uint32_t first = 0; first < p.splits.value; first += kInFlight) {
        UNROLL for (uint32_t i = 0; i < kInFlight; ++i) {
          const uint32_t split = min(first + i, p.splits.value - 1);
          const float weight = exp(part(split, p.value_size).x - greatest);
          sums += part(split, element) * (split == first + i ? weight : 0);
        }
      }
      return sums;
    });
  }
}

}  // namespace oldflame::kernels
