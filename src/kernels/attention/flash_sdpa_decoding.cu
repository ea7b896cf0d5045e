// Flash decoding for scaled dot-product attention: a few queries against many keys, which are split
// among blocks. The query heads that share a key head are rows of one block. Each set of eight
// lanes takes four keys at a time by itself; each warp leaves a part of every row, and a second
// launch merges the parts.
#include "../common/block_reduce.cuh"
#include "../common/team.cuh"
#include "flash_sdpa_tile.cuh"

namespace oldflame::kernels {

constexpr int kKeys = kRows;  // of a set
constexpr int kSliceVectors = kDecodingSlice / kSetElements;

template <int kQueries>
class SdpaDecoder {
 public:
  DEVICE SdpaDecoder(const SdpaParams& p, uint32_t block) : p_(p) {
    split_ = p.splits.take(block);
    element_ = p.slices.take(block) * kDecodingSlice;
    first_row_ = p.query_tiles.take(block) * kQueries;
    key_head_ = p.key_heads.take(block);
    batch_ = block;
    UNROLL for (float& greatest : greatest_)
      greatest = -__FLT_MAX__;
  }

  DEVICE void run() {
    static SHARED Float4 queries[kQueries][kDecodingKeySize / 4];
    static_assert(kDecodingKeySize == 4 * kSdpaThreads);
    UNROLL for (int r = 0; r < kQueries; ++r) {
      const int32_t element = 4 * thread_index();
      Chunk<float, 4, 1> four;
      four.read(p_.q.elements, Run{p_.q.at(query(r), head(r), batch_) + element, 0,
                                   element < p_.key_size ? 1 : 0});
      queries[r][thread_index()] = four[0];
    }
    sync_block();
    const int32_t end = min<int32_t>((split_ + 1) * p_.keys_in_split, p_.keys);
    NO_UNROLL for (int32_t first = split_ * p_.keys_in_split; first < end; first += kSdpaTile) {
      const Slab keys(p_.k, first, end, key_head_, batch_, p_.key_size);
      Float4 weights[kQueries] = {};
      NO_UNROLL for (int32_t element = 0; element < p_.key_size; element += kSetElements) {
        Chunk<float, 4, kKeys> k;
        k.read(keys.elements, keys.down(element));
        UNROLL for (int r = 0; r < kQueries; ++r) {
          const Float4 q = queries[r][element / 4 + own_lane()];
          UNROLL for (int i = 0; i < 4 * kKeys; ++i) {
            weights[r][i % kKeys] =
                fma(q[i / kKeys], k[i % kKeys][i / kKeys], weights[r][i % kKeys]);
          }
        }
      }
      UNROLL for (int r = 0; r < kQueries; ++r)
        weigh(r, first + own_set(), end, weights[r]);
      add_values(Slab(p_.v, first, end, key_head_, batch_, p_.value_size), weights);
    }
    UNROLL for (int r = 0; r < kQueries; ++r)
      leave_part(r);
  }

 private:
  // Rows past the last repeat it.
  DEVICE uint32_t rows() const { return p_.queries.value * p_.group.value; }
  DEVICE uint32_t row(int r) const { return min<uint32_t>(first_row_ + r, rows() - 1); }
  DEVICE int32_t query(int r) const { return p_.group.quotient(row(r)); }
  DEVICE uint32_t head(int r) const {
    return key_head_ * p_.group.value + p_.group.remainder(row(r));
  }

  DEVICE void rescale(int r, float next) {
    const float fade = exp(greatest_[r] - next);
    greatest_[r] = next;
    total_[r] *= fade;
    UNROLL for (Float4& sum : sums_[r])
      sum *= fade;
  }

  // Turns a lane's shares of four dot products into weights.
  DEVICE void weigh(int r, int32_t key, int32_t end, Float4& scores) {
    const Run at = {p_.mask.at(query(r), head(r), batch_) + key * p_.mask_key_step,
                    kSets * p_.mask_key_step,
                    count_below<kSets>(key, min(end, query(r) + p_.diagonal + 1))};
    const auto added = read_mask<kKeys>(p_.mask.elements, at);
    float next = greatest_[r];
    UNROLL for (int i = 0; i < kKeys; ++i) {
      const float dot = reduce_lanes<Sum, kSetLanes>(scores[i]);
      scores[i] = i < at.count ? fma(dot, p_.scale, added[i][0]) : kMinusInfinity;
      next = max(next, scores[i]);
    }
    rescale(r, next);
    UNROLL for (int i = 0; i < kKeys; ++i)
      scores[i] = exp(scores[i] - next);
    total_[r] += sum_of(scores);
  }

  DEVICE void add_values(const Slab& values, const Float4 (&weights)[kQueries]) {
    UNROLL for (int n = 0; n < kSliceVectors; ++n) {
      if (element_ + n * kSetElements >= p_.value_size) continue;
      Chunk<float, 4, kKeys> v;
      v.read(values.elements, values.down(element_ + n * kSetElements));
      UNROLL for (int i = 0; i < kKeys * kQueries; ++i) {
        sums_[i % kQueries][n] += v[i / kQueries] * weights[i % kQueries][i / kQueries];
      }
    }
  }

  template <typename Join>
  static DEVICE float over_sets(float x) {
    x = Join::of(x, shuffle_xor(x, kSetLanes));
    return Join::of(x, shuffle_xor(x, 2 * kSetLanes));
  }

  // Set n of the warp writes vector n.
  DEVICE void leave_part(int r) {
    if (first_row_ + r >= rows()) return;
    rescale(r, over_sets<Max>(greatest_[r]));
    const float total = over_sets<Sum>(total_[r]);
    const int32_t set = own_set() % kSliceVectors;
    Float4 own = {};
    UNROLL for (int i = 0; i < kDecodingSlice / kSetLanes; ++i) {
      const float sum = over_sets<Sum>(sums_[r][i / 4][i % 4]);
      own[i % 4] = set == i / 4 ? sum : own[i % 4];
    }
    const uint32_t out_row = (batch_ * p_.heads.value + head(r)) * p_.queries.value + query(r);
    const uint32_t part =
        (out_row * p_.splits.value + split_) * kDecodingParts + thread_index() / kWarpSize;
    const Address address = p_.parts + 4ULL * part * part_floats(p_.value_size);
    const int32_t element = element_ + set * kSetElements + 4 * own_lane();
    if (element < p_.value_size) store(address + 4 * element, own);
    if (element == 0) store(address + 4 * p_.value_size, Float4{greatest_[r], total});
  }

  const SdpaParams& p_;
  uint32_t split_, first_row_, key_head_, batch_;
  int32_t element_;
  float greatest_[kQueries];
  float total_[kQueries] = {};
  Float4 sums_[kQueries][kSliceVectors] = {};
};

KERNEL(kSdpaThreads, 6) sdpa_decoding_1(SdpaParams p, uint32_t first) {
  SdpaDecoder<1>(p, block_index(first)).run();
}
KERNEL(kSdpaThreads, 3) sdpa_decoding_4(SdpaParams p, uint32_t first) {
  SdpaDecoder<4>(p, block_index(first)).run();
}

// A block takes 32 elements of a row, and its sets take the parts in turn.
KERNEL(kSdpaThreads, 4) combine_splits(SdpaParams p, uint32_t first_block) {
  uint32_t row = block_index(first_block);
  const int32_t element = p.slices.take(row) * kSetElements + 4 * own_lane();
  const Team sets({__builtin_ctz(kSetLanes), __builtin_ctz(kSets)}, 0);
  const uint32_t parts = p.splits.value * kDecodingParts;
  float own_greatest = -__FLT_MAX__;
  float total = 0;
  Chunk<float, 4, 1> sums;
  NO_UNROLL for (uint32_t part = own_set(); part < parts; part += kSets) {
    const Address address = p.parts + 4ULL * (row * parts + part) * part_floats(p.value_size);
    const auto range = load<Float4>(address + 4 * p.value_size);
    const Float4 own = element < p.value_size ? load<Float4>(address + 4 * element) : Float4{};
    const float next = max(own_greatest, range.x);
    const float fade = exp(own_greatest - next);
    const float weight = exp(range.x - next);
    total = total * fade + range.y * weight;
    sums[0] = sums[0] * fade + own * weight;
    own_greatest = next;
  }
  const float greatest = sets.greatest(own_greatest);
  const float fade = exp(own_greatest - greatest);
  total = sets.sum(total * fade);
  const float factor = total == 0 ? 0 : fade * reciprocal(total);
  sums.each([&](float sum, int, int) INLINED { return sets.sum(sum * factor); });
  if (own_set() != 0 || element >= p.value_size) return;
  if (p.log_sum_exp != 0 && element == 0) {
    store(p.log_sum_exp + 4ULL * row, total == 0 ? 0 : greatest + precise::log(total));
  }
  const uint32_t query = p.queries.take(row);
  const uint32_t head = p.heads.take(row);
  sums.write(p.out.elements, Run{p.out.at(query, head, row) + element, 0, 1});
}

}  // namespace oldflame::kernels
