// The epilogue of flash decoding. With several splits, each block leaves partial sums, and the last
// block of a tile to finish merges them: no second launch is needed.
#pragma once

#include "../common/numbers.cuh"
#include "../common/precise.cuh"
#include "../qgemm/handover.cuh"
#include "decoding_rows.cuh"

namespace oldflame::kernels {

// A row's weights are relative to its greatest score.
struct RowWeights {
  float greatest, total;
};

// A warp writes a row's result, and hands it over; `sums_at` gives four sums from an element on.
template <typename Sums>
DEVICE void write_row(const FlashDecodingParams& p, const DecodingShare& share, uint32_t row,
                      RowWeights weights, Sums sums_at) {
  const uint32_t size = p.sources[kValueRole].size;
  const uint32_t head = share.head(p, row);
  const uint32_t query = p.group.quotient(row);
  if (p.sinks != 0) weights.total += exp(load<float>(p.sinks + 4 * head) - weights.greatest);
  const float factor = weights.total != 0 ? reciprocal(weights.total) : 0;
  if (p.log_sum_exp != 0 && lane() == 0) {
    const uint32_t heads = p.key_heads.value * p.group.value;
    store(p.log_sum_exp + 4ULL * ((share.batch * heads + head) * p.queries + query),
          weights.total == 0 ? 0 : weights.greatest + precise::log(weights.total));
  }
  const Address out = p.out.at(query, head, share.batch);
  NO_UNROLL for (uint32_t first = 0; first < size; first += 4 * kWarpSize) {
    const uint32_t element = first + 4 * lane();
    const bool present = element < size;
    const Float4 result = present ? sums_at(element) * factor : Float4{};
    if (present && p.out.data != 0) {
      const uint32_t bytes = float_bytes(p.out_type);
      UNROLL for (int e = 0; e < 4; ++e)
        store_real(p.out_type, out + (element + e) * bytes, result[e]);
    }
    if (p.next.data != 0) {
      hand_over(p.next, share.batch * p.queries + query, head * size + element, result, present);
    }
  }
}

DEVICE void leave_partial(const FlashDecodingParams& p, const DecodingShare& share, uint32_t row,
                          RowWeights weights, float* sums) {
  const uint32_t size = p.sources[kValueRole].size;
  const Address slot = share.partial(p, row, share.split);
  if (lane() == 0) store(slot + 4 * size, Float4{weights.greatest, weights.total});
  NO_UNROLL for (uint32_t element = 4 * lane(); element < size; element += 4 * kWarpSize)
    store(slot + 4 * element, vector_at<Float4>(sums[element]));
}

// What the splits have left of one row.
class Partials {
 public:
  DEVICE Partials(const FlashDecodingParams& p, const DecodingShare& share, uint32_t row)
      : slots_(share.partial(p, row, 0)),
        size_(p.sources[kValueRole].size),
        splits_(p.splits.value) {}

  // The whole warp calls this.
  DEVICE RowWeights weights() const {
    RowWeights own = {kLeastScore, 0};
    NO_UNROLL for (uint32_t split = lane(); split < splits_; split += kWarpSize) {
      const Float4 part = at(split, size_);
      const float next = max(own.greatest, part.x);
      own = {next, fma(own.total, exp(own.greatest - next), part.y * exp(part.x - next))};
    }
    const float greatest = reduce_lanes<Max>(own.greatest);
    return {greatest, reduce_lanes<Sum>(own.total * exp(own.greatest - greatest))};
  }

  DEVICE Float4 sums(uint32_t element, float greatest) const {
    constexpr uint32_t kInFlight = 4;
    Float4 sums = {};
    NO_UNROLL for (uint32_t first = 0; first < splits_; first += kInFlight) {
      UNROLL for (uint32_t i = 0; i < kInFlight; ++i) {
        const uint32_t split = min(first + i, splits_ - 1);
        const float weight = exp(at(split, size_).x - greatest);
        sums += at(split, element) * (split == first + i ? weight : 0);
      }
    }
    return sums;
  }

 private:
  DEVICE Float4 at(uint32_t split, uint32_t element) const {
    return load_from_other_blocks(slots_ + (split * split_row_bytes(size_) + 4 * element));
  }

  Address slots_;
  uint32_t size_, splits_;
};

// Every thread calls this with the block's results, which lie in shared memory.
template <int kRows, typename Weights>
DEVICE void finish_rows(const FlashDecodingParams& p, const DecodingShare& share,
                        float (&sums)[kRows][kMaxDecodingHead], Weights weights_of) {
  const uint32_t rows = min<uint32_t>(kRows, p.rows - share.first_row);
  const bool merges = p.splits.value > 1;
  if (merges) {
    NO_UNROLL for (uint32_t r = warp(); r < rows; r += kDecodingWarps)
      leave_partial(p, share, share.first_row + r, weights_of(r), sums[r]);
    if (!is_last_to_arrive(p.tickets + 4 * share.tile, p.splits.value)) return;
  }
  NO_UNROLL for (uint32_t r = warp(); r < rows; r += kDecodingWarps) {
    const Partials partials(p, share, share.first_row + r);
    const RowWeights weights = merges ? partials.weights() : weights_of(r);
    write_row(p, share, share.first_row + r, weights, [&](uint32_t element) INLINED {
      return merges ? partials.sums(element, weights.greatest)
                    : vector_at<Float4>(sums[r][element]);
    });
  }
}

}  // namespace oldflame::kernels
