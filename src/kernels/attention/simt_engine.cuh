// Flash attention's engine for cards without tensor cores; flash_attention.cu says what an engine
// does. Both GEMMs go by steps through two buffers, with one barrier a step and the next step's
// loads in flight. Queries are staged again for each tile, so keys may have any size, and the
// buffers take about 24 KiB, so two blocks fit on any multiprocessor.
#pragma once

#include "simt_steps.cuh"

namespace oldflame::kernels {

template <template <int> typename StepOf, typename Reader, int kWidth>
class SimtEngine {
  static constexpr ForwardTile kTile = forward_tile(AttentionEngine::kFloat, kTarget, kWidth);

 public:
  static constexpr int kBlockRows = kTile.rows;
  static constexpr int kTileKeys = kTile.keys;
  static constexpr int kRows = kBlockRows / kStepSets;
  static constexpr int kKeyStep = kStepLanes;
  static constexpr int kKeys = kTileKeys / kKeyStep;
  static constexpr int kSums = kWidth / kStepLanes;
  // Where registers are short, addresses are worked out again for each tile.
  static constexpr bool kHoldsAddresses =
      kTarget > 35 && kWidth < 512 && !StepOf<kRows>::kScaled && !__is_same(Reader, FloatsReader);
  using Share = ForwardShare<kBlockRows>;
  using Step = StepOf<kRows>;
  // FP16 sums would lose a tile whose weights are all far below the greatest so far.
  static constexpr bool kWeighsByTile = Step::kScaled;
  static constexpr int kWeightLog2 = Step::kScaled ? Half2Step<kRows>::kTopLog2 : 0;

  static DEVICE uint32_t row_of(uint32_t r) { return kRows * step_set(thread_afresh()) + r; }
  static DEVICE uint32_t own_key() { return step_lane(thread_afresh()); }
  static DEVICE uint32_t element_of(int i) {
    return i / kColumns * kPassWidth + kColumns * step_lane() + i % kColumns;
  }
  template <typename Op>
  static DEVICE float across_row(float x) {
    UNROLL for (int lanes = 2; lanes < kWarpSize; lanes *= 2)
      x = Op::of(x, shuffle_xor(x, lanes));
    return x;
  }

  DEVICE SimtEngine(const FlashForwardParams& p, const Share& share) : p_(p), held_(p, share) {
    if constexpr (Step::kScaled) {
      if (share.thread >= kBlockRows) return;
      units()[share.thread] =
          inverse_of_power(query_factor<Step::kTopLog2>(query_type(), held_.query, p.key_size));
    }
  }

  static DEVICE Pack<float, kRows> query_units() {
    if constexpr (Step::kScaled) return vector_at<Pack<float, kRows>>(units()[row_of(0)]);
    return 1;
  }

  DEVICE void fetch_keys(const Share& share, int32_t first, int32_t end) {
    // Each lane's eight keys land in two runs of four. Those past the last repeat it.
    thread_ = share.thread;
    const uint32_t key = first + thread_ % 64 / 4 + kStepLanes * (thread_ / 64 * 4 + thread_ % 4);
    row_ = origins(share).keys + min<uint32_t>(key, end - 1) * p_.k.stride;
    query_ = origins(share).query;
    fetch_key_step(0, first < end ? p_.key_size : 0);
  }

  DEVICE void find_dots(int32_t /*first*/, int32_t /*end*/, float (&dots)[kRows][kKeys]) {
    const float factor = Step::kScaled ? inverse_of_power(units()[thread_ % kBlockRows]) : 1;
    NO_UNROLL for (int32_t octet = 0; octet * kOctet < p_.key_size; octet += kStepOctets) {
      Step& step = next_buffer();
      key_octets_.each(p_.key_type, key_place(octet, p_.key_size),
                       [&](int n, const Reader& key)
                           INLINED { step.put_key(n, thread_, key, p_.key_type); });
      if (stages_queries()) {
        query_octets_.each(
            query_type(), query_place(octet, p_.key_size), [&](int n, const auto& query) INLINED {
              FloatOctet x;
              query.widen(query_type(), x);
              UNROLL for (int e = 0; e < kOctet; ++e) {
                step.put_query(kOctet * query_octet(n) + e, thread_ % kBlockRows, x[e] * factor);
              }
            });
      }
      sync_block();
      if ((octet + kStepOctets) * kOctet < p_.key_size)
        fetch_key_step(octet + kStepOctets, p_.key_size);
      step.add_dots(dots);
    }
  }

  DEVICE void fetch_values(const Share& share, int32_t first, int32_t end) {
    thread_ = share.thread;
    first_octet_ = (kSliced ? share.slice * (kWidth / kOctet) : 0);
    row_ = origins(share).values + (first + thread_ / kPassOctets) * p_.v.stride;
    fetch_value_step(min(end - first, kTileKeys));
  }

  template <typename FetchNext>
  DEVICE void add_values(int32_t first, int32_t end, const float (&weights)[kRows][kKeys],
                         Pack<float, kRows> factors, float (&sums)[kRows][kSums],
                         FetchNext fetch_next) {
    typename Step::Rows columns[kKeys];
    UNROLL for (int c = 0; c < kKeys; ++c) {
      Pack<float, kRows> column;
      UNROLL for (int r = 0; r < kRows; ++r)
        column[r] = kParks ? parked(c * kRows + r) = weights[r][c] : weights[r][c];
      columns[c] = Step::rows_of(column);
    }
    const int32_t keys = min(end - first, kTileKeys);
    UNROLL for (int pass = 0; pass < kWidth / kPassWidth; ++pass) {
      if (pass > 0) {
        first_octet_ = opaque(first_octet_ + kPassOctets);
        if (first_octet_ * kOctet >= p_.value_size) break;
        row_ -= (static_cast<uint32_t>(keys + Step::kDepth - 1) & -Step::kDepth) * p_.v.stride;
        fetch_value_step(keys);
      }
      NO_UNROLL for (int32_t done = 0; done < keys; done += Step::kDepth) {
        Step& step = next_buffer();
        value_octets_.each(
            p_.value_type, value_place(keys - done), [&](int n, const Reader& v) INLINED {
              step.template put_value<kColumns>(thread_ / kPassOctets + n * kKeysAtOnce,
                                                thread_ % kPassOctets, v, p_.value_type);
            });
        if constexpr (kParks) {
          UNROLL for (int r = 0; r < kRows; ++r)
            step.put_query(step_lane(), row_of(r), parked(done / kStepLanes * kRows + r));
        }
        UNROLL for (int c = 0; c < kKeys && !kParks; ++c) {
          // Seen through, these would become a tree of branches.
          if (opaque(done) != c * kStepLanes / Step::kDepth * Step::kDepth) continue;
          step.own_rows(c * kStepLanes % Step::kDepth + step_lane()) = columns[c];
        }
        sync_block();
        row_ += Step::kDepth * p_.v.stride;
        if (done + Step::kDepth < keys) fetch_value_step(keys - done - Step::kDepth);
        step.template add_values<kColumns>(sums, pass * kColumns, factors);
      }
    }
    fetch_next();
  }

 private:
  static constexpr bool kSliced = kWidth == widest_forward_kernel(AttentionEngine::kFloat, kTarget);
  static constexpr int kStepOctets = Step::kDepth / kOctet;
  static constexpr int kQueryThreads = min(kBlockRows * kStepOctets, kForwardThreads);
  // Values are summed in passes over the tile's keys, each for so many of their elements.
  static constexpr int kPassWidth = min(kWidth, kStepColumns);
  static constexpr int kPassOctets = kPassWidth / kOctet;
  static constexpr int kColumns = kPassWidth / kStepLanes;
  static constexpr int kKeysAtOnce = kForwardThreads / kPassOctets;

  using QueryReader = Either<__is_same(Reader, AnyReader), AnyReader, FloatsReader>;
  // Only ggml has caches that are not of its queries' type.
  DEVICE DType query_type() const {
    return __is_same(Reader, FloatsReader) ? p_.query_type : DType::kF32;
  }

  struct Origins {
    DEVICE Origins(const FlashForwardParams& p, const Share& share)
        : query(share.row_of(p.q, share.thread % kBlockRows)),
          keys(share.first_of(p.k)),
          values(share.first_of(p.v)) {}

    Address query, keys, values;
  };
  DEVICE Origins origins(const Share& share) const {
    return kHoldsAddresses ? held_ : Origins(p_, share);
  }

  static DEVICE float* units() {
    static SHARED float of_rows[kBlockRows];
    return of_rows;
  }
  DEVICE Step& next_buffer() {
    static SHARED Step buffers[kParks ? 1 : 2];
    if constexpr (kParks) {
      sync_block();
      return buffers[0];
    }
    buffer_ ^= sizeof(Step);
    return *reinterpret_cast<Step*>(reinterpret_cast<char*>(buffers) + buffer_);
  }

  DEVICE bool stages_queries() const {
    return kQueryThreads == kForwardThreads || thread_ < kQueryThreads;
  }
  DEVICE int32_t query_octet(int n) const {
    return n * (kQueryThreads / kBlockRows) + thread_ % kQueryThreads / kBlockRows;
  }
  DEVICE auto query_place(int32_t first, int32_t size) const {
    return [=, this](int n) INLINED {
      const int32_t octet = first + query_octet(n);
      return OctetPlace{query_, octet, size - octet * kOctet};
    };
  }
  DEVICE auto key_place(int32_t first, int32_t size) const {
    return [=, this](int n)
               INLINED { return OctetPlace{row_, first + n, size - (first + n) * kOctet}; };
  }
  // `keys` are left in the tile.
  DEVICE auto value_place(int32_t keys) const {
    return [=, this](int n) INLINED {
      const int32_t octet = first_octet_ + thread_ % kPassOctets;
      const int32_t key = n * kKeysAtOnce + thread_ / kPassOctets;
      return OctetPlace{row_ + n * kKeysAtOnce * p_.v.stride, octet,
                        key < keys ? p_.value_size - octet * kOctet : 0};
    };
  }

  DEVICE void fetch_key_step(int32_t octet, int32_t size) {
    const bool whole = (octet + kStepOctets) * kOctet <= size;
    key_octets_.fetch(p_.key_type, whole, key_place(octet, size));
    query_octets_.fetch(query_type(), whole, query_place(octet, size));
  }
  DEVICE void fetch_value_step(int32_t keys) {
    const bool wide = first_octet_ * kOctet + kPassWidth <= p_.value_size;
    value_octets_.fetch(p_.value_type, wide && keys >= Step::kDepth, value_place(keys));
  }

  const FlashForwardParams& p_;
  const Origins held_;
  uint32_t buffer_ = 0;  // in bytes
  // These last for one GEMM of one tile.
  uint32_t thread_ = 0;
  Address query_ = 0;
  Address row_ = 0;          // of the key or the first value that this thread stages next
  int32_t first_octet_ = 0;  // of the pass over the values
  Prefetch<QueryReader, kBlockRows * kStepOctets / kQueryThreads> query_octets_;
  Prefetch<Reader, kStepOctets> key_octets_;
  Prefetch<Reader, Step::kDepth / kKeysAtOnce> value_octets_;
};

}  // namespace oldflame::kernels
