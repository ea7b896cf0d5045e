// Flash decoding: attention for a few query rows, with an online softmax in FP32 and the keys split
// among blocks. Each warp takes 32 keys at a time by itself: first two lanes score two keys against
// every row, then the lanes spread along the values. Masked keys and their values are never read.
#include "../common/block_reduce.cuh"
#include "epilogue.cuh"
#include "kv_cache.cuh"

namespace oldflame::kernels {

constexpr int kInFlight = CacheOctet::kLoadsInFlight;

template <int kRows>
struct DecodeMemory {
  float vectors[kRows][kMaxHeadSize];  // the queries, and at the end the block's sums
  float weights[kAttentionWarps][kWarpSize][kRows];
  float greatest[kAttentionWarps][kRows];
  float total[kAttentionWarps][kRows];
  QueryRow rows[kRows];
};

template <int kRows>
class Decoder {
 public:
  DEVICE Decoder(const FlashAttentionParams& p, uint32_t block, DecodeMemory<kRows>& shared)
      : p_(p), share_(p, block, kRows), shared_(shared) {
    const uint32_t octets = p.value_size / kOctet;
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
      const MaskTile<kRows, 1> mask(p_, share_, shared_.rows, first + lane(), 0);
      const uint32_t visible_lanes = lanes_where(mask.shows_any());
      if (visible_lanes == 0) continue;
      float scores[kRows];
      find_dots(keys + first * p_.k.stride, visible_lanes, scores);
      UNROLL for (int r = 0; r < kRows; ++r) {
        const float score = p_.soft_cap != 0 ? soft_capped(p_, scores[r]) : scores[r] * p_.scale;
        scores[r] = mask.biased(score, shared_.rows[r].slope, r);
      }
      weigh(scores);
      sync_warp();
      add_values(values + first * p_.v.stride, visible_lanes);
      sync_warp();
    }
    merge_warps();
    merge_splits(p_, share_, kRows);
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

  // Neighbouring lanes take alternate octets of both their keys: each load then uses whole sectors,
  // and each read of a query serves two keys.
  DEVICE void find_dots(Address keys, uint32_t visible_lanes, float (&own_dots)[kRows]) const {
    constexpr int kOctets = CacheOctet::kAlternates;
    const uint32_t odd = lane() % 2;
    float dots[2][kRows] = {};
    NO_UNROLL for (uint32_t first = 0; first < p_.key_size / kOctet; first += 2 * kOctets) {
      CacheOctet octets[2][kOctets];
      UNROLL for (int i = 0; i < 2; ++i) {
        const uint32_t key = lane() - odd + i;
        if ((visible_lanes >> key & 1) == 0) continue;
        CacheOctet::fetch_alternate(p_.key_type, keys + key * p_.k.stride, first + odd,
                                    p_.key_size / kOctet, octets[i]);
      }
      UNROLL for (int i = 0; i < kOctets * kOctet; i += 4) {
        const uint32_t element = (first + odd + i / kOctet * 2) * kOctet + i % kOctet;
        UNROLL for (int r = 0; r < kRows; ++r) {
          const Float4 q = vector_at<Float4>(shared_.vectors[r][element]);
          UNROLL for (int n = 0; n < 2 * 4; ++n) {
            dots[n % 2][r] =
                fma(octets[n % 2][i / kOctet][i % kOctet + n / 2], q[n / 2], dots[n % 2][r]);
          }
        }
      }
    }
    UNROLL for (int r = 0; r < kRows; ++r) {
      const float even_key = dots[0][r];
      const float odd_key = dots[1][r];
      own_dots[r] = (odd != 0 ? odd_key : even_key) + shuffle_xor(odd != 0 ? even_key : odd_key, 1);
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
    if (own_octet() >= p_.value_size / kOctet) return;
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
    NO_UNROLL for (uint32_t turn = 0; turn < kAttentionWarps; ++turn) {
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

    NO_UNROLL for (uint32_t r = warp(); r < min<uint32_t>(kRows, p_.rows - share_.first_row);
                   r += kAttentionWarps) {
      const float greatest = block_greatest(r);
      float total = 0;
      UNROLL for (int w = 0; w < kAttentionWarps; ++w) {
        total = fma(shared_.total[w][r], exp(shared_.greatest[w][r] - greatest), total);
      }
      RowWriter::of_block(p_, share_, share_.first_row + r, greatest, total, lane() == 0)
          .write_by_warp([&](uint32_t i) { return vector_at<Float4>(shared_.vectors[r][i]); });
    }
  }

  DEVICE float block_greatest(uint32_t r) const {
    float greatest = shared_.greatest[0][r];
    UNROLL for (int w = 1; w < kAttentionWarps; ++w)
      greatest = max(greatest, shared_.greatest[w][r]);
    return greatest;
  }

  const FlashAttentionParams& p_;
  const AttentionShare share_;
  DecodeMemory<kRows>& shared_;
  uint32_t lanes_log2_;  // lanes along one value
  float greatest_[kRows];
  float total_[kRows] = {};  // of this lane's keys
  float sums_[kRows][kOctet] = {};
};

template <int kRows>
DEVICE void decode(const FlashAttentionParams& p, uint32_t first_block) {
  static SHARED DecodeMemory<kRows> shared;
  Decoder<kRows>(p, block_index(first_block), shared).run();
}

KERNEL(kAttentionThreads, 4) flash_decoding_1(FlashAttentionParams p, uint32_t first) {
  decode<1>(p, first);
}
KERNEL(kAttentionThreads, 3) flash_decoding_2(FlashAttentionParams p, uint32_t first) {
  decode<2>(p, first);
}
#if __CUDA_ARCH__ > 300
KERNEL(kAttentionThreads, 3) flash_decoding_4(FlashAttentionParams p, uint32_t first) {
  decode<4>(p, first);
}
KERNEL(kAttentionThreads, 2) flash_decoding_8(FlashAttentionParams p, uint32_t first) {
  decode<8>(p, first);
}
#endif

}  // namespace oldflame::kernels
