// Flash decoding: attention for a few query rows, with an online softmax in FP32 and the keys split
// among blocks. Each warp scores 32 keys at a time: two lanes take two keys against every row. Then
// its lanes spread along the values. Masked keys and their values are never read.
//
// The launch may also write new tokens to the cache. No block reads their cells: each that needs
// one works it out for itself, and one block of each key head writes it.
#include "decoding_epilogue.cuh"
#include "decoding_heads.cuh"
#include "kv_cache.cuh"

namespace oldflame::kernels {

// The kernels are built once for each reader.
template <int kRows, int kOctets>
using Octets = CACHE_READER<kRows, kOctets>;
constexpr bool kOnlyHalves = Octets<1, 1>::kOnlyHalves;
constexpr int kOctetsInFlight = kTarget > 30 ? 4 : kOnlyHalves ? 2 : 1;
constexpr uint32_t kNoCell = ~0U;

template <int kRows>
struct DecodingMemory {
  float vectors[kRows][kMaxDecodingHead];  // the queries, and at the end the block's sums
  union {
    float new_heads[2][kMaxDecodingHead];
    float weights[kDecodingThreads][kRows];
  };
  float greatest[kDecodingWarps][kRows];
  float total[kDecodingWarps][kRows];
  uint32_t visible[kDecodingWarps];  // a bit for each of a warp's keys
  DecodingShare share;               // here, it takes no registers
  DecodingRow rows[kRows];
  uint32_t new_cells[kWarpSize];  // entries for each token's key and value, and then kNoCell
};

template <int kRows>
class Decoder {
 public:
  DEVICE Decoder(const FlashDecodingParams& p, DecodingMemory<kRows>& shared)
      : p_(p), shared_(shared) {
    UNROLL for (float& greatest : greatest_)
      greatest = kLeastScore;
  }

  DEVICE void run(uint32_t block) {
    locate({p_, block, kRows});
    start(shared_.share);
    attend(shared_.share);
    merge_warps();
    finish_rows(p_, shared_.share, shared_.vectors, [&](uint32_t r) INLINED {
      RowWeights weights = {block_greatest(r), 0};
      UNROLL for (int w = 0; w < kDecodingWarps; ++w) {
        const float fade = exp(shared_.greatest[w][r] - weights.greatest);
        weights.total = fma(shared_.total[w][r], fade, weights.total);
      }
      return weights;
    });
  }

 private:
  DEVICE const HeadSource& keys() const { return p_.sources[kKeyRole]; }
  DEVICE const HeadSource& values() const { return p_.sources[kValueRole]; }
  DEVICE uint32_t team_warps() const { return 1U << p_.team_log2; }
  DEVICE uint32_t first_of_team() const { return warp() & -team_warps(); }
  DEVICE uint32_t value_lane() const { return lane() & ((1U << p_.lanes_log2) - 1); }
  DEVICE uint32_t own_octet() const {
    return (warp() - first_of_team()) * p_.warp_octets + value_lane();
  }
  DEVICE bool has_octet() const {
    return value_lane() < p_.warp_octets && kOctet * own_octet() < values().size;
  }

  DEVICE uint32_t cell_of(uint32_t entry) const {
    const HeadSource& source = p_.sources[entry % 2];
    const uint32_t token = entry / 2;
    if (token >= p_.new_tokens || source.cells == 0) return kNoCell;
    const int64_t cell = source.cell_type == DType::kI64 ? load<int64_t>(source.cells + 8 * token)
                                                         : load<int32_t>(source.cells + 4 * token);
    return cell >= 0 && cell < p_.table_cells ? static_cast<uint32_t>(cell) : kNoCell;
  }

  DEVICE void locate(const DecodingShare& share) {
    if (thread_index() < kWarpSize) shared_.new_cells[thread_index()] = cell_of(thread_index());
    if (thread_index() == 0) shared_.share = share;
    if (thread_index() < kRows) shared_.rows[thread_index()] = {p_, share, thread_index()};
    sync_block();
  }

  // Prepares the queries. In rounds, of which the first comes with that, it then takes each new
  // cell that the block sees or writes.
  DEVICE void start(const DecodingShare& share) {
    const auto own_cell = [&]() INLINED { return shared_.new_cells[lane()]; };
    const auto sees = [&](uint32_t cell) INLINED {
      return cell - share.first_cell - share.first_key < share.end_key - share.first_key;
    };
    // The last split has the fewest keys that are in use.
    const bool writes = share.batch == 0 && share.first_row == 0 && share.end_key == p_.keys;
    uint32_t waiting = lanes_where(own_cell() != kNoCell && (writes || sees(own_cell())));

    uint32_t jobs = kQueryRole + kRows;
    do {
      const uint32_t cell = waiting != 0 ? shared_.new_cells[__builtin_clz(waiting) ^ 31] : kNoCell;
      const uint32_t entries = waiting & lanes_where(own_cell() == cell);
      waiting ^= entries;
      const bool seen = entries != 0 && sees(cell);
      NO_UNROLL for (uint32_t job = warp(); job < jobs; job += kDecodingWarps)
        bring_head(share, job, cell, entries, seen, writes);
      sync_block();
      if (entries == 0) break;
      if (seen && first_of_team() == 0) add_new_key(cell - share.first_cell);
      sync_block();
      jobs = kQueryRole;
    } while (waiting != 0);
  }

  // A job is the cell's key, its value, or a row's query. `entries` are those that name the cell.
  // Hosts give a token's key and value one cell; if they differ, the other comes from the cache.
  DEVICE void bring_head(const DecodingShare& share, uint32_t job, uint32_t cell, uint32_t entries,
                         bool seen, bool writes) {
    const bool is_query = job >= kQueryRole;
    const uint32_t own_entries = entries & 0x55555555U << job;
    const bool is_new = is_query || own_entries != 0;
    if (!is_new && (!seen || (job == kValueRole && p_.values_view_keys))) return;

    const HeadSource& source = p_.sources[min<uint32_t>(job, kQueryRole)];
    float* const head = is_query ? shared_.vectors[job - kQueryRole] : shared_.new_heads[job];
    if (is_new) {
      const uint32_t row = min(share.first_row + job - kQueryRole, p_.rows - 1);
      const uint32_t index =
          is_query ? p_.group.quotient(row) : (__builtin_clz(own_entries) ^ 31) / 2;
      const uint32_t batch = is_query ? share.batch : 0;
      prepare_head(source,
                   source.in.at(index, is_query ? share.head(p_, row) : share.key_head, batch),
                   batch * p_.queries + index, p_.tokens, head);
    }
    if (is_query) return;
    const Address row = source.cache.at(0, share.key_head, 0) +
                        (int64_t{cell} - p_.first_cell) * source.cache.stride;
    match_cache<kOnlyHalves>(source, row, is_new, is_new && writes, head);
  }

  // As if it were lane 0's key in a step of the first team.
  DEVICE void add_new_key(uint32_t key) {
    const KeyBias<kRows> bias(p_, shared_.rows, key, false);
    float scores[kRows] = {};
    NO_UNROLL for (uint32_t i = lane(); i < keys().size; i += kWarpSize) {
      UNROLL for (int r = 0; r < kRows; ++r)
        scores[r] = fma(shared_.new_heads[kKeyRole][i], shared_.vectors[r][i], scores[r]);
    }
    UNROLL for (float& score : scores)
      score = reduce_lanes<Sum>(score);
    if (!bias.shows_any()) return;
    bias.apply(p_, scores);
    const float* const value = shared_.new_heads[p_.values_view_keys ? kKeyRole : kValueRole];
    float octet[kOctet] = {};
    if (lane() == value_lane() && has_octet()) {
      UNROLL for (int e = 0; e < kOctet; ++e)
        octet[e] = value[kOctet * own_octet() + e];
    }
    UNROLL for (int r = 0; r < kRows; ++r) {
      raise_greatest(r, scores[r]);
      const float weight = exp(scores[r] - greatest_[r]);
      if (thread_index() == 0) total_[r] += weight;
      UNROLL for (int e = 0; e < kOctet; ++e)
        sums_[r][e] = fma(weight, octet[e], sums_[r][e]);
    }
  }

  DEVICE void attend(const DecodingShare& share) {
    NO_UNROLL for (uint32_t first = share.first_key; first < share.end_key;
                   first += kDecodingThreads) {
      const uint32_t key = first + own_thread();
      bool is_new = false;
      NO_UNROLL for (uint32_t token = 0; token < p_.new_tokens; ++token) {
        const uint32_t cell = share.first_cell + key;
        is_new |= shared_.new_cells[2 * token] == cell || shared_.new_cells[2 * token + 1] == cell;
      }
      const KeyBias<kRows> bias(p_, shared_.rows, key, is_new);
      const uint32_t visible = lanes_where(bias.shows_any());
      if (p_.team_log2 == 0 ? visible == 0 : !any_in_block(visible != 0)) continue;
      float scores[kRows];
      find_dots(share.caches[kKeyRole] + (key & ~1U) * keys().cache.stride, visible, scores);
      bias.apply(p_, scores);
      weigh(scores, visible);
      NO_UNROLL for (uint32_t w = first_of_team(); w < first_of_team() + team_warps(); ++w)
        add_values(share.caches[kValueRole], first, w);
      sync_warp();
    }
  }

  // Neighbouring lanes take alternate octets of both their keys: each load then uses whole sectors,
  // and each read of a query serves two keys.
  DEVICE void find_dots(Address even_key, uint32_t visible, float (&own_dots)[kRows]) const {
    constexpr int kKeys = min(kOctetsInFlight, 2);
    constexpr int kOctets = kOctetsInFlight / kKeys;
    const uint32_t odd = lane() % 2;
    visible >>= lane() - odd;
    float dots[2][kRows] = {};
    NO_UNROLL for (uint32_t first = 0; kOctet * first < keys().size; first += 2 * kOctets) {
      UNROLL for (int key = 0; key < 2; key += kKeys) {
        CacheRows<kKeys> rows;
        UNROLL for (int n = 0; n < kKeys; ++n) {
          rows.address[n] = even_key + (key + n) * keys().cache.stride;
          rows.present[n] = (visible >> (key + n) & 1) != 0;
        }
        Octets<kKeys, kOctets> octets;
        octets.fetch(keys().format, keys().size, rows, first + odd);
        UNROLL for (int i = 0; i < kOctets * kOctet; i += 4) {
          const uint32_t element = (first + odd + i / kOctet * 2) * kOctet + i % kOctet;
          UNROLL for (int r = 0; r < kRows; ++r) {
            const Float4 q = vector_at<Float4>(shared_.vectors[r][element]);
            UNROLL for (int n = 0; n < 4 * kKeys; ++n) {
              float& dot = dots[key + n % kKeys][r];
              dot =
                  fma(octets.at(n % kKeys, i / kOctet, i % kOctet + n / kKeys), q[n / kKeys], dot);
            }
          }
        }
      }
    }
    UNROLL for (int r = 0; r < kRows; ++r) {
      const float of_even = dots[0][r];
      const float of_odd = dots[1][r];
      own_dots[r] = (odd != 0 ? of_odd : of_even) + shuffle_xor(odd != 0 ? of_even : of_odd, 1);
    }
  }

  DEVICE void raise_greatest(int r, float score) {
    const float next = max(greatest_[r], score);
    const float fade = exp(greatest_[r] - next);
    greatest_[r] = next;
    total_[r] *= fade;
    UNROLL for (float& sum : sums_[r])
      sum *= fade;
  }

  // Raises the team's running maxima, and leaves each key's weights in shared memory for it.
  DEVICE void weigh(const float (&scores)[kRows], uint32_t visible) {
    float greatest[kRows];
    UNROLL for (int r = 0; r < kRows; ++r)
      greatest[r] = reduce_lanes<Max>(scores[r]);
    if (p_.team_log2 != 0) {
      publish(shared_.greatest, greatest);
      sync_block();
      NO_UNROLL for (uint32_t w = first_of_team(); w < first_of_team() + team_warps(); ++w) {
        UNROLL for (int r = 0; r < kRows; ++r)
          greatest[r] = max(greatest[r], shared_.greatest[w][r]);
      }
    }
    UNROLL for (int r = 0; r < kRows; ++r) {
      raise_greatest(r, greatest[r]);
      const float weight = exp(scores[r] - greatest_[r]);
      total_[r] += weight;
      shared_.weights[own_thread()][r] = weight;
    }
    if (lane() == 0) shared_.visible[warp()] = visible;
    if (p_.team_log2 != 0) {
      sync_block();
    } else {
      sync_warp();
    }
  }

  // Those of the keys that warp `scorer` took in the step that starts at `first_key`.
  DEVICE void add_values(Address first_value, uint32_t first_key, uint32_t scorer) {
    const uint32_t visible = shared_.visible[scorer];
    if (visible == 0 || !has_octet()) return;
    const uint32_t step = kWarpSize >> p_.lanes_log2;  // keys that the warp covers at once
    uint32_t key = lane() >> p_.lanes_log2;
    Address value = first_value + (first_key + scorer * kWarpSize + key) * values().cache.stride;
    NO_UNROLL for (; key < kWarpSize; key += kOctetsInFlight * step) {
      CacheRows<kOctetsInFlight> rows;
      UNROLL for (int i = 0; i < kOctetsInFlight; ++i) {
        rows.address[i] = value;
        rows.present[i] = (visible >> (key + i * step) & 1) != 0;
        value += step * values().cache.stride;
      }
      Octets<kOctetsInFlight, 1> octets;
      octets.fetch(values().format, values().size, rows, own_octet());
      UNROLL for (int i = 0; i < kOctetsInFlight; ++i) {
        UNROLL for (int r = 0; r < kRows; ++r) {
          const float weight = shared_.weights[scorer * kWarpSize + key + i * step][r];
          UNROLL for (int e = 0; e < kOctet; ++e)
            sums_[r][e] = fma(weight, octets.at(i, 0, e), sums_[r][e]);
        }
      }
    }
  }

  static DEVICE void publish(float (&of_warps)[kDecodingWarps][kRows], const float (&own)[kRows]) {
    if (lane() != 0) return;
    UNROLL for (int r = 0; r < kRows; ++r)
      of_warps[warp()][r] = own[r];
  }

  DEVICE void merge_warps() {
    UNROLL for (float& total : total_)
      total = reduce_lanes<Sum>(total);
    publish(shared_.greatest, greatest_);
    publish(shared_.total, total_);
    NO_UNROLL for (int step = 1 << p_.lanes_log2; step < kWarpSize; step *= 2) {
      UNROLL for (auto& row : sums_) {
        UNROLL for (float& sum : row)
          sum += shuffle_xor(sum, step);
      }
    }
    sync_block();

    UNROLL for (int r = 0; r < kRows; ++r) {
      const float fade = exp(greatest_[r] - block_greatest(r));
      UNROLL for (float& sum : sums_[r])
        sum *= fade;
    }
    // The teams add their sums in turn, which keeps the result the same from run to run.
    take_turn<true>(0);
    NO_UNROLL for (uint32_t turn = team_warps(); turn < kDecodingWarps; turn += team_warps())
      take_turn<false>(turn);
  }

  template <bool kIsFirst>
  DEVICE void take_turn(uint32_t turn) {
    if (turn == first_of_team() && lane() == value_lane() && has_octet()) {
      UNROLL for (int r = 0; r < kRows; ++r) {
        UNROLL for (int first = 0; first < kOctet; first += 4) {
          auto& merged = vector_at<Float4>(shared_.vectors[r][own_octet() * kOctet + first]);
          const float* own = sums_[r] + first;
          merged = Float4{own[0], own[1], own[2], own[3]} + (kIsFirst ? Float4(-0.F) : merged);
        }
      }
    }
    sync_block();
  }

  DEVICE float block_greatest(uint32_t r) const {
    float greatest = shared_.greatest[0][r];
    UNROLL for (int w = 1; w < kDecodingWarps; ++w)
      greatest = max(greatest, shared_.greatest[w][r]);
    return greatest;
  }

  const FlashDecodingParams& p_;
  DecodingMemory<kRows>& shared_;
  float greatest_[kRows];
  float total_[kRows] = {};  // of this lane's keys
  float sums_[kRows][kOctet] = {};
};

template <int kRows>
DEVICE void decode(const FlashDecodingParams& p, uint32_t first_block) {
  static SHARED DecodingMemory<kRows> shared;
  Decoder<kRows>(p, shared).run(block_index(first_block));
}

KERNEL(kDecodingThreads, 4) flash_decoding_1(FlashDecodingParams p, uint32_t first) {
  decode<1>(p, first);
}
KERNEL(kDecodingThreads, 3) flash_decoding_2(FlashDecodingParams p, uint32_t first) {
  decode<2>(p, first);
}
#if __CUDA_ARCH__ > 300
KERNEL(kDecodingThreads, 3) flash_decoding_4(FlashDecodingParams p, uint32_t first) {
  decode<4>(p, first);
}
KERNEL(kDecodingThreads, 2) flash_decoding_8(FlashDecodingParams p, uint32_t first) {
  decode<8>(p, first);
}
#endif

}  // namespace oldflame::kernels
