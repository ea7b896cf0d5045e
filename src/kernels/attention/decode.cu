// Streaming-softmax attention for a few query rows, in FP32. Each warp takes 32 keys at a time by
// itself: first a lane scores one key against every row, then the lanes spread along the values.
// Masked keys and their values are never read.
#include "../common/reduce.cuh"
#include "cache.cuh"
#include "rows.cuh"

namespace oldflame::kernels {

constexpr int kWarps = kAttentionThreads / kWarpSize;
constexpr int kInFlight = CacheOctet::kLoadsInFlight;

template <int kRows>
struct DecodeMemory {
  float vectors[kRows][kMaxHeadSize];  // the queries, and at the end the block's sums
  float weights[kWarps][kWarpSize][kRows];
  float greatest[kWarps][kRows];
  float total[kWarps][kRows];
  QueryRow rows[kRows];
};

template <int kRows>
class Decoder {
 public:
  DEVICE Decoder(const AttentionParams& p, uint32_t block, DecodeMemory<kRows>& shared)
      : p_(p), share_(p, block, kRows), shared_(shared) {
    const uint32_t octets = p.value_size.value / kOctet;
    lanes_log2_ = octets <= 8 ? 3 : octets <= 16 ? 4 : 5;
    UNROLL for (float& greatest : greatest_)
      greatest = kLowestScore;
  }

  DEVICE void run() {
    load_queries();
    const Address keys = share_.problem.first_of(p_, p_.k);
    const Address values = share_.problem.first_of(p_, p_.v);
    NO_UNROLL for (uint32_t first = share_.first_key + warp() * kWarpSize; first < share_.end_key;
                   first += kAttentionThreads) {
      const uint32_t key = first + lane();
      float scores[kRows];
      bool visible = false;
      UNROLL for (int r = 0; r < kRows; ++r) {
        scores[r] = shared_.rows[r].bias(p_, share_, key);
        visible = visible || scores[r] != kMinusInfinity;
      }
      const uint32_t visible_lanes = lanes_where(visible);
      if (visible_lanes == 0) continue;
      if (visible) score(keys + key * p_.k.stride, scores);
      weigh(scores);
      sync_warp();
      add_values(values + first * p_.v.stride, visible_lanes);
      sync_warp();
    }
    merge_warps();
  }

 private:
  static DEVICE uint32_t warp() { return thread_index() / kWarpSize; }
  static DEVICE uint32_t lane() { return thread_index() % kWarpSize; }
  DEVICE uint32_t own_octet() const { return lane() & ((1U << lanes_log2_) - 1); }

  DEVICE void load_queries() {
    if (thread_index() < kRows) shared_.rows[thread_index()].locate(p_, share_, thread_index());
    sync_block();
    NO_UNROLL for (uint32_t i = thread_index(); i < kMaxHeadSize; i += kAttentionThreads) {
      UNROLL for (int r = 0; r < kRows; ++r) {
        shared_.vectors[r][i] = i < p_.key_size ? load<float>(shared_.rows[r].query + 4 * i) : 0;
      }
    }
    sync_block();
  }

  // Adds the scaled dot products to the biases in `scores`.
  DEVICE void score(Address key, float (&scores)[kRows]) const {
    float dots[kRows] = {};
    NO_UNROLL for (uint32_t first = 0; first < p_.key_size / kOctet; first += kInFlight) {
      CacheOctet octets[kInFlight];
      UNROLL for (int i = 0; i < kInFlight; ++i) {
        if (first + i < p_.key_size / kOctet) octets[i].fetch(p_.key_type, key, first + i);
      }
      UNROLL for (int i = 0; i < kInFlight * kOctet; i += 4) {
        UNROLL for (int r = 0; r < kRows; ++r) {
          const Float4 q = vector_at<Float4>(shared_.vectors[r][first * kOctet + i]);
          UNROLL for (int e = 0; e < 4; ++e) {
            dots[r] = fma(octets[i / kOctet][i % kOctet + e], q[e], dots[r]);
          }
        }
      }
    }
    UNROLL for (int r = 0; r < kRows; ++r) {
      scores[r] =
          biased(p_.soft_cap != 0 ? soft_capped(p_, dots[r]) : dots[r] * p_.scale, scores[r]);
    }
  }

  // Raises the running maxima, and leaves each key's weights in shared memory.
  DEVICE void weigh(const float (&scores)[kRows]) {
    UNROLL for (int r = 0; r < kRows; ++r) {
      const float next = max(greatest_[r], reduce_lanes<Max>(scores[r]));
      const float fade = exp(greatest_[r] - next);
      const float weight = exp(scores[r] - next);
      greatest_[r] = next;
      total_[r] = fma(total_[r], fade, weight);
      UNROLL for (float& sum : sums_[r])
        sum *= fade;
      shared_.weights[warp()][lane()][r] = weight;
    }
  }

  DEVICE void add_values(Address values, uint32_t visible_lanes) {
    if (own_octet() >= p_.value_size.value / kOctet) return;
    const uint32_t step = kWarpSize >> lanes_log2_;  // keys that the warp covers at once
    NO_UNROLL for (uint32_t first = lane() >> lanes_log2_; first < kWarpSize;
                   first += kInFlight * step) {
      CacheOctet octets[kInFlight];
      UNROLL for (int i = 0; i < kInFlight; ++i) {
        const uint32_t key = first + i * step;
        if (visible_lanes >> key & 1) {
          octets[i].fetch(p_.value_type, values + key * p_.v.stride, own_octet());
        }
      }
      UNROLL for (int i = 0; i < kInFlight; ++i) {
        UNROLL for (int r = 0; r < kRows; ++r) {
          const float weight = shared_.weights[warp()][first + i * step][r];
          UNROLL for (int e = 0; e < kOctet; ++e) {
            sums_[r][e] = fma(weight, octets[i][e], sums_[r][e]);
          }
        }
      }
    }
  }

  DEVICE void merge_warps() {
    UNROLL for (int r = 0; r < kRows; ++r) {
      const float total = reduce_lanes<Sum>(total_[r]);
      if (lane() == 0) {
        shared_.greatest[warp()][r] = greatest_[r];
        shared_.total[warp()][r] = total;
      }
    }
    NO_UNROLL for (int step = 1 << lanes_log2_; step < kWarpSize; step *= 2) {
      UNROLL for (auto& row : sums_) {
        UNROLL for (float& sum : row)
          sum += shuffle_xor(sum, step);
      }
    }
    sync_block();

    // The warps add their sums in turn, which keeps the result the same from run to run.
    NO_UNROLL for (uint32_t turn = 0; turn < kWarps; ++turn) {
      if (turn == warp() && lane() == own_octet()) {
        UNROLL for (int r = 0; r < kRows; ++r) {
          const float fade = exp(greatest_[r] - block_greatest(r));
          UNROLL for (int first = 0; first < kOctet; first += 4) {
            auto& merged = vector_at<Float4>(shared_.vectors[r][lane() * kOctet + first]);
            const float* own = sums_[r] + first;
            merged = Float4{own[0], own[1], own[2], own[3]} * fade + (turn > 0 ? merged : Float4{});
          }
        }
      }
      sync_block();
    }

    NO_UNROLL for (uint32_t r = warp(); r < min<uint32_t>(kRows, p_.rows.value - share_.first_row);
                   r += kWarps) {
      const float greatest = block_greatest(r);
      float total = 0;
      UNROLL for (int w = 0; w < kWarps; ++w) {
        total = fma(shared_.total[w][r], exp(shared_.greatest[w][r] - greatest), total);
      }
      const RowWriter writer(p_, share_, share_.first_row + r, greatest, total, lane() == 0);
      NO_UNROLL for (uint32_t i = lane(); i < p_.value_size.value; i += kWarpSize) {
        writer.write(i, shared_.vectors[r][i]);
      }
    }
  }

  DEVICE float block_greatest(uint32_t r) const {
    float greatest = shared_.greatest[0][r];
    UNROLL for (int w = 1; w < kWarps; ++w)
      greatest = max(greatest, shared_.greatest[w][r]);
    return greatest;
  }

  const AttentionParams& p_;
  const AttentionShare share_;
  DecodeMemory<kRows>& shared_;
  uint32_t lanes_log2_;  // lanes along one value
  float greatest_[kRows];
  float total_[kRows] = {};  // of this lane's keys
  float sums_[kRows][kOctet] = {};
};

template <int kRows>
DEVICE void decode(const AttentionParams& p, uint32_t first_block) {
  static SHARED DecodeMemory<kRows> shared;
  Decoder<kRows>(p, block_index(first_block), shared).run();
}

KERNEL(kAttentionThreads, 5) decode_1(AttentionParams p, uint32_t first) { decode<1>(p, first); }
KERNEL(kAttentionThreads, 4) decode_2(AttentionParams p, uint32_t first) { decode<2>(p, first); }
#if __CUDA_ARCH__ > 300
KERNEL(kAttentionThreads, 3) decode_4(AttentionParams p, uint32_t first) { decode<4>(p, first); }
KERNEL(kAttentionThreads, 2) decode_8(AttentionParams p, uint32_t first) { decode<8>(p, first); }
#endif

}  // namespace oldflame::kernels
