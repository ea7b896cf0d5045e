// Flash attention for prompts (prefill), with an online softmax in FP32. Two tiled GEMMs have the
// softmax between them. Sixteen lanes own a set of rows throughout, so the running maxima and
// totals stay in registers. A tile of 128 keys that is masked for every row is skipped.
#include "../common/block_reduce.cuh"
#include "epilogue.cuh"
#include "kv_cache.cuh"

namespace oldflame::kernels {

constexpr int kRowLanes = 16;
constexpr int kBlockRows = attention_tile_rows(kTarget);
constexpr int kRows = kBlockRows * kRowLanes / kAttentionThreads;  // of a thread
constexpr int kKeys = kAttentionTileKeys / kRowLanes;              // of a thread: lane + 16 i
constexpr int kDepthChunk = 32;
constexpr int kChunkFloats = kDepthChunk * kAttentionTileKeys;
constexpr int kChunkOctets = kChunkFloats / kOctet / kAttentionThreads;  // of a thread

struct AlignedHalves {
  DEVICE void fetch(DType /*type*/, Address row, uint32_t octet) {
    bits = fetch4(row + 16 * octet);
  }
  DEVICE float operator[](int e) const { return vector_element<DType::kF16>(bits, e); }

  Word4 bits = {};
};

using CacheOctet = CACHE_READER;
constexpr int kInFlight = __is_same(CacheOctet, AnyElements) ? 1 : kTarget == 30 ? 2 : 4;

using RowFloats = float __attribute__((ext_vector_type(kRows)));
using Mask = MaskTile<kRows, kKeys>;

struct PrefillMemory {
  float chunk[kChunkFloats];  // keys as [element][key], then values as [key][element]
  float queries[kDepthChunk][kBlockRows];
  RowFloats weights[kBlockRows / kRows][kAttentionTileKeys];
  QueryRow rows[kBlockRows];
};

// Values are padded with zeros to kValueSize.
template <int kValueSize>
class Prefiller {
 public:
  DEVICE Prefiller(const FlashAttentionParams& p, uint32_t block, PrefillMemory& shared)
      : p_(p), share_(p, block, kBlockRows), shared_(shared) {}

  DEVICE void run() {
    if (thread_index() < kBlockRows)
      shared_.rows[thread_index()].locate(p_, share_, thread_index());
    sync_block();
    NO_UNROLL for (uint32_t first = share_.first_key; first < share_.end_key;
                   first += kAttentionTileKeys) {
      const Mask mask(p_, share_, own_rows(), first + lane(), kRowLanes);
      if (!any_in_block(mask.shows_any())) continue;
      RowFloats scores[kKeys] = {};
      NO_UNROLL for (uint32_t element = 0; element < p_.key_size; element += kDepthChunk) {
        stage_keys(first, element);
        stage_queries(element);
        sync_block();
        add_dots(scores);
        sync_block();
      }
      weigh(mask, scores);
      const uint32_t keys = min<uint32_t>(share_.end_key - first, kAttentionTileKeys);
      NO_UNROLL for (uint32_t key = 0; key < keys; key += kChunkKeys) {
        stage_values(first + key);
        sync_block();
        add_values(key);
        sync_block();
      }
    }
    write_rows();
    merge_splits(p_, share_, kBlockRows);
  }

 private:
  static constexpr int kChunkKeys = kChunkFloats / kValueSize;
  static constexpr int kVectors = kValueSize / kRowLanes / 4;  // of a thread, 64 floats apart

  static DEVICE uint32_t lane() { return thread_index() % kRowLanes; }
  static DEVICE uint32_t row_set() { return thread_index() / kRowLanes; }

  DEVICE const QueryRow* own_rows() const { return shared_.rows + row_set() * kRows; }

  // A thread stages one key, chosen so that each lane's eight keys land in two runs of four.
  DEVICE void stage_keys(uint32_t first, uint32_t element) const {
    const uint32_t slot = thread_index();
    const uint32_t key = first + slot % 64 / 4 + kRowLanes * (slot / 64 * 4 + slot % 4);
    const Address row = share_.problem.first_of(p_, p_.k) + key * p_.k.stride;
    NO_UNROLL for (uint32_t done = 0; done < kChunkOctets; done += kInFlight) {
      CacheOctet octets[kInFlight];
      UNROLL for (int i = 0; i < kInFlight; ++i) {
        const uint32_t octet = element / kOctet + done + i;
        if (key < share_.end_key && octet < p_.key_size / kOctet) {
          octets[i].fetch(p_.key_type, row, octet);
        }
      }
      UNROLL for (int i = 0; i < kInFlight * kOctet; ++i) {
        shared_.chunk[(done * kOctet + i) * kAttentionTileKeys + slot] =
            octets[i / kOctet][i % kOctet];
      }
    }
  }

  DEVICE void stage_queries(uint32_t element) const {
    constexpr int kCount = kDepthChunk * kBlockRows / kAttentionThreads;
    const uint32_t row = thread_index() % kBlockRows;
    const uint32_t first = thread_index() / kBlockRows * kCount;
    const Address query = shared_.rows[row].query + 4 * (element + first);
    const bool inside = element + first < p_.key_size;
    UNROLL for (int i = 0; i < kCount; ++i) {
      shared_.queries[first + i][row] = inside ? as_float(fetch1(query + 4 * i)) : 0;
    }
  }

  DEVICE void add_dots(RowFloats (&dots)[kKeys]) const {
    constexpr int kUnrolled = 8;
    NO_UNROLL for (int first = 0; first < kDepthChunk; first += kUnrolled) {
      UNROLL for (int step = 0; step < kUnrolled; ++step) {
        const int e = first + step;
        const RowFloats q = vector_at<RowFloats>(shared_.queries[e][row_set() * kRows]);
        UNROLL for (int run = 0; run < kKeys / 4; ++run) {
          const Float4 k =
              vector_at<Float4>(shared_.chunk[e * kAttentionTileKeys + 64 * run + 4 * lane()]);
          UNROLL for (int i = 0; i < 4; ++i)
            dots[4 * run + i] += q * k[i];
        }
      }
    }
  }

  // Turns dot products into weights in shared memory, raising the running maxima.
  DEVICE void weigh(const Mask& mask, RowFloats (&scores)[kKeys]) {
    if (p_.soft_cap != 0) {
      UNROLL for (RowFloats& key : scores) {
        UNROLL for (int r = 0; r < kRows; ++r)
          key[r] = soft_capped(p_, key[r]);
      }
    }
    const float scale = p_.soft_cap != 0 ? 1 : p_.scale;
    UNROLL for (int r = 0; r < kRows; ++r) {
      float next = greatest_[r];
      UNROLL for (int i = 0; i < kKeys; ++i) {
        scores[i][r] = mask.biased(scores[i][r] * scale, own_rows()[r].slope, r, i);
        next = max(next, scores[i][r]);
      }
      next = reduce_lanes<Max, kRowLanes>(next);
      const float fade = exp(greatest_[r] - next);
      greatest_[r] = next;
      total_[r] *= fade;
      UNROLL for (Float4& sum : sums_[r])
        sum *= fade;
      UNROLL for (RowFloats& key : scores) {
        key[r] = exp(key[r] - next);
        total_[r] += key[r];
      }
    }
    UNROLL for (int i = 0; i < kKeys; ++i) {
      shared_.weights[row_set()][lane() + kRowLanes * i] = scores[i];
    }
  }

  // A row holds the first four elements of each octet, then the last four, so that neither these
  // stores nor the loads of add_values() have bank conflicts.
  DEVICE void stage_values(uint32_t first_key) const {
    constexpr uint32_t kRowOctets = kValueSize / kOctet;
    const Address values = share_.problem.first_of(p_, p_.v);
    const uint32_t octet = thread_index() % kRowOctets;
    NO_UNROLL for (uint32_t done = 0; done < kChunkOctets; done += kInFlight) {
      CacheOctet octets[kInFlight];
      UNROLL for (int i = 0; i < kInFlight; ++i) {
        const uint32_t key = first_key + slot(done + i) / kRowOctets;
        if (key < share_.end_key && octet < p_.value_size / kOctet) {
          octets[i].fetch(p_.value_type, values + key * p_.v.stride, octet);
        }
      }
      UNROLL for (int i = 0; i < kInFlight; ++i) {
        const CacheOctet& v = octets[i];
        float* const to = shared_.chunk + slot(done + i) / kRowOctets * kValueSize + 4 * octet;
        vector_at<Float4>(to[0]) = {v[0], v[1], v[2], v[3]};
        vector_at<Float4>(to[kValueSize / 2]) = {v[4], v[5], v[6], v[7]};
      }
    }
  }
  static DEVICE uint32_t slot(uint32_t i) { return i * kAttentionThreads + thread_index(); }

  DEVICE void add_values(uint32_t first_key) {
    constexpr int kUnrolled = 16 / kVectors;
    NO_UNROLL for (int first = 0; first < kChunkKeys; first += kUnrolled) {
      UNROLL for (int step = 0; step < kUnrolled; ++step) {
        const int key = first + step;
        const RowFloats weights = shared_.weights[row_set()][first_key + key];
        UNROLL for (int n = 0; n < kVectors; ++n) {
          const Float4 v = vector_at<Float4>(shared_.chunk[key * kValueSize + 64 * n + 4 * lane()]);
          UNROLL for (int r = 0; r < kRows; ++r)
            sums_[r][n] += v * weights[r];
        }
      }
    }
  }

  DEVICE void write_rows() {
    UNROLL for (int r = 0; r < kRows; ++r)
      total_[r] = reduce_lanes<Sum, kRowLanes>(total_[r]);
    UNROLL for (int r = 0; r < kRows; ++r) {
      const uint32_t row = share_.first_row + row_set() * kRows + r;
      if (row >= p_.rows) return;
      const RowWriter writer =
          RowWriter::of_block(p_, share_, row, greatest_[r], total_[r], lane() == 0);
      UNROLL for (int n = 0; n < kVectors; ++n) {
        const uint32_t place = 64 * n + 4 * lane();
        writer.write(place % (kValueSize / 2) * 2 + place / (kValueSize / 2) * 4, sums_[r][n]);
      }
    }
  }

  const FlashAttentionParams& p_;
  const AttentionShare share_;
  PrefillMemory& shared_;
  RowFloats greatest_ = kLowestScore;
  RowFloats total_ = {};  // of this lane's keys
  Float4 sums_[kRows][kVectors] = {};
};

template <int kValueSize>
DEVICE void prefill(const FlashAttentionParams& p, uint32_t first_block) {
  static SHARED PrefillMemory shared;
  Prefiller<kValueSize>(p, block_index(first_block), shared).run();
}

KERNEL(kAttentionThreads, 2) flash_attention_64(FlashAttentionParams p, uint32_t first) {
  prefill<64>(p, first);
}
KERNEL(kAttentionThreads, 2) flash_attention_128(FlashAttentionParams p, uint32_t first) {
  prefill<128>(p, first);
}
KERNEL(kAttentionThreads, 2) flash_attention_256(FlashAttentionParams p, uint32_t first) {
  prefill<256>(p, first);
}

}  // namespace oldflame::kernels
