// Flash attention's engine for Volta's tensor cores; flash_attention.cu says what an engine does.
//
// A warp owns 16 or 32 rows, and works on squares of 16 x 16, a quarter to each of its four
// products. The queries stay in shared memory, each scaled to suit FP16, and the weights stay in
// registers. Keys and values go by steps through two buffers, with one barrier a step and the next
// step's loads in flight. Shared memory holds everything as [octet][row or key], which has no bank
// conflicts, and takes 48 KiB, so two blocks fit on a multiprocessor.
#pragma once

#include "../common/chunk.cuh"
#include "forward_rows.cuh"
#include "square_product.cuh"

namespace oldflame::kernels {

template <typename Reader, int kWidth>
class TensorCoreEngine {
  static constexpr ForwardTile kTile = forward_tile(AttentionEngine::kTensorCore, kTarget, kWidth);
  static constexpr int kWarpRows = kTile.rows * kWarpSize / kForwardThreads;

 public:
  static constexpr int kBlockRows = kTile.rows;
  static constexpr int kTileKeys = kTile.keys;
  static constexpr int kRows = kWarpRows / 8;
  static constexpr int kKeyStep = 4;
  static constexpr int kKeys = kTileKeys / kKeyStep;
  static constexpr int kSums = kWidth / 4;
  static constexpr bool kWeighsByTile = false;
  static constexpr int kWeightLog2 = 10;
  static constexpr bool kHoldsAddresses = kWidth < 256;
  using Share = ForwardShare<kBlockRows>;

  // Which elements of a product a lane holds is fixed by the instruction.
  static DEVICE uint32_t row_of(uint32_t r) {
    const uint32_t thread = thread_afresh();
    return thread / kWarpSize * kWarpRows + (thread & 5) + (thread & 16) / 2 + r / 2 * 16 +
           r % 2 * 2;
  }
  static DEVICE uint32_t own_key() {
    const uint32_t thread = thread_afresh();
    return (thread & 8) / 4 + (thread & 2) / 2;
  }
  static DEVICE uint32_t element_of(int i) {
    return i / 8 * 32 + i / 2 % 2 * 16 + 8 * lane_bit(3) + i / 4 % 2 * 4 + 2 * lane_bit(1) + i % 2;
  }
  template <typename Op>
  static DEVICE float across_row(float x) {
    x = Op::of(x, shuffle_xor(x, 2));
    return Op::of(x, shuffle_xor(x, 8));
  }

  DEVICE TensorCoreEngine(const FlashForwardParams& p, const Share& share)
      : p_(p),
        query_(share.row_of(p.q, staged_row())),
        key_(share.first_of(p.k) + staged_key() * p.k.stride),
        value_(share.first_of(p.v) + staged_key() * p.v.stride),
        first_octet_(kWidth < 256 ? 0 : share.slice * (kWidth / kOctet)),
        query_factor_(query_factor<15>(p.query_type, query_, p.key_size)) {
    NO_UNROLL for (int32_t octet = 0; octet < kHeldOctets; octet += kKeyOctets) {
      stage_queries<kWarpRows / 4>(octet, octet);
    }
  }

  DEVICE Pack<float, kRows> query_units() const {
    const uint32_t lane = row_of(0) % kWarpRows;
    Pack<float, kRows> units;
    UNROLL for (int r = 0; r < kRows; ++r)
      units[r] = shuffle_from(inverse_of_power(query_factor_), lane + r / 2 * 16 + r % 2 * 2);
    return units;
  }

  DEVICE void fetch_keys(const Share& /*share*/, int32_t first, int32_t end) {
    fetch_key_step(first, end, 0);
  }

  // The last step takes the second buffer, and the values' first step the first.
  DEVICE void find_dots(int32_t first_key, int32_t end, float (&dots)[kRows][kKeys]) {
    int32_t first = 0;
    NO_UNROLL do {
      Word4* const keys =
          buffer(kOneKeyStep || ((p_.key_size - 1 - first * kOctet) & kKeyOctets * kOctet) == 0);
      Word4* const own = keys + staged_octet(0) * kTileKeys + staged_slot();
      key_octets_.each(p_.key_type, key_place(first_key, end, first),
                       [&](int n, const Reader& key) INLINED {
                         own[n / kKeyParts * 4 * kTileKeys + n % kKeyParts * kStepKeys] =
                             key.halves(p_.key_factor);
                       });
      // The rest of a longer query takes turns in the last step's place.
      const int32_t place = kWidth < 256 ? first : min(first, kHeldOctets - kKeyOctets);
      if (kWidth == 256 && has_depth(kHeldOctets) && place == kHeldOctets - kKeyOctets) {
        sync_warp();
        stage_queries<2>(first, place);
      }
      sync_block();
      if (kOneKeyStep) {
        fetch_value_step(first_key, end, 0);
      } else if (has_depth(first + kKeyOctets)) {
        fetch_key_step(first_key, end, first + kKeyOctets);
      }
      multiply_keys(queries() + place * kBlockRows + first_row(), keys, dots);
      first += kKeyOctets;
    } while (!kOneKeyStep && has_depth(first));
  }

  DEVICE void fetch_values(const Share& /*share*/, int32_t first, int32_t end) {
    if (!kOneKeyStep) fetch_value_step(first, end, 0);
  }

  template <typename FetchNext>
  DEVICE void add_values(int32_t first, int32_t end, const float (&weights)[kRows][kKeys],
                         Pack<float, kRows> /*factors*/, float (&sums)[kRows][kSums],
                         FetchNext fetch_next) {
    Word2 fours[kSquares][kKeys / 2];
    UNROLL for (int i = 0; i < kSquares * kKeys / 2; ++i) {
      const int square = i % kSquares;
      const int c = i / kSquares * 2;
      // Two lanes that each hold two keys of two rows trade, to hold four keys of one row.
      const uint32_t upper = make_half2(weights[2 * square][c], weights[2 * square][c + 1]);
      const uint32_t lower = make_half2(weights[2 * square + 1][c], weights[2 * square + 1][c + 1]);
      const bool second = lane_bit(1) != 0;
      const uint32_t traded = shuffle_xor(second ? upper : lower, 2);
      fours[square][c / 2] = {second ? traded : upper, second ? lower : traded};
    }
    UNROLL for (int step = 0; step < kValueSteps; ++step) {
      Word4* const values = buffer(step % 2);
      Word4* const own = values + staged_octet(0) * kStepKeys + staged_slot();
      value_octets_.each(p_.value_type, value_place(first, end, step),
                         [&](int n, const Reader& v)
                             INLINED { own[4 * n * kStepKeys] = v.halves(p_.value_factor); });
      sync_block();
      step + 1 < kValueSteps ? fetch_value_step(first, end, step + 1) : fetch_next();
      const int pass = step % kPasses;
      if (pass == 0 || pass * kPassWidth < p_.value_size) {
        multiply_values(fours, step / kPasses * kStepKeys / 8, values + staged_octet(0) * kStepKeys,
                        sums, pass * kPassWidth / 4);
      }
    }
  }

 private:
  static constexpr int kSquares = kRows / 2;  // down a warp's rows
  static constexpr int kStepItems = 512;      // octets in a buffer
  static constexpr int kKeyOctets = kStepItems / kTileKeys;
  static constexpr int kHeldOctets = max(kWidth, 128) / kOctet;
  // A step of values takes 32 keys, and up to 128 elements of each.
  static constexpr int kStepKeys = 32;
  static constexpr int kPassWidth = min(kWidth, 128);
  static constexpr int kPasses = kWidth / kPassWidth;
  static constexpr int kKeyParts = kTileKeys / kStepKeys;
  static constexpr int kValueSteps = kKeyParts * kPasses;
  static constexpr bool kOneKeyStep = kWidth < 256 && kKeyOctets == kHeldOctets;

  static DEVICE uint32_t lane_bit(int bit) { return thread_index() >> bit & 1; }
  static DEVICE uint32_t first_row() { return thread_index() / kWarpSize * kWarpRows; }
  static DEVICE uint32_t staged_row() { return first_row() + thread_index() % kWarpRows; }
  static DEVICE int32_t staged_octet(int n) { return 4 * n + (thread_afresh() >> 3 & 3); }
  static DEVICE uint32_t staged_slot() {
    return thread_index() / kWarpSize * 8 + thread_index() % 8;
  }
  // Keys are shuffled within eights, so that those whose scores a lane holds are evenly spaced.
  static DEVICE uint32_t staged_key() {
    const uint32_t thread = thread_afresh();
    return thread / kWarpSize * 8 + thread % 2 * 4 + thread / 2 % 4;
  }

  static DEVICE Word4* queries() {
    static SHARED Word4 octets[kHeldOctets * kBlockRows];
    return octets;
  }
  static DEVICE Word4* buffer(int which) {
    static SHARED Word4 buffers[2][kStepItems];
    return buffers[which];
  }

  DEVICE bool has_depth(int32_t octet) const { return octet * kOctet < p_.key_size; }
  // This thread's octet of the key or the value so many after its first.
  static DEVICE OctetPlace place_of(Address own, int64_t stride, int32_t size, int32_t first,
                                    int32_t end, int32_t octet) {
    const bool inside = first + static_cast<int32_t>(staged_key()) < end;
    return {own + static_cast<uint32_t>(first) * stride, octet, inside ? size - octet * kOctet : 0};
  }
  DEVICE auto key_place(int32_t first, int32_t end, int32_t octet) const {
    return [=, this, own = octet + staged_octet(0)](int n) INLINED {
      return place_of(key_, p_.k.stride, p_.key_size, first + n % kKeyParts * kStepKeys, end,
                      own + n / kKeyParts * 4);
    };
  }
  DEVICE auto value_place(int32_t first, int32_t end, int step) const {
    const int32_t own = first_octet_ + step % kPasses * kPassWidth / kOctet + staged_octet(0);
    return [=, this](int n) INLINED {
      return place_of(value_, p_.v.stride, p_.value_size, first + step / kPasses * kStepKeys, end,
                      own + 4 * n);
    };
  }
  DEVICE void fetch_key_step(int32_t first, int32_t end, int32_t octet) {
    const bool whole = first + kTileKeys <= end && has_depth(octet + kKeyOctets - 1);
    key_octets_.fetch(p_.key_type, whole, key_place(first, end, octet));
  }
  DEVICE void fetch_value_step(int32_t first, int32_t end, int step) {
    const bool wide = first_octet_ * kOctet + (step % kPasses + 1) * kPassWidth <= p_.value_size;
    value_octets_.fetch(p_.value_type, wide && first + kTileKeys <= end,
                        value_place(first, end, step));
  }

  // A warp stages one step of its own rows, from octet `first`, at octet `place`.
  template <int kInFlight>
  DEVICE void stage_queries(int32_t first, int32_t place) const {
    NO_UNROLL for (int32_t done = thread_index() % kWarpSize / kWarpRows * kInFlight;
                   done < kKeyOctets; done += kWarpSize / kWarpRows * kInFlight) {
      FloatsReader octets[kInFlight];
      UNROLL for (int n = 0; n < kInFlight; ++n) {
        const int32_t octet = first + done + n;
        octets[n].fetch(p_.query_type, {query_, octet, p_.key_size - octet * kOctet});
      }
      UNROLL for (int n = 0; n < kInFlight; ++n) {
        FloatOctet x;
        octets[n].widen(p_.query_type, x);
        queries()[(place + done + n) * kBlockRows + staged_row()] = narrow_octet(x, query_factor_);
      }
    }
  }

  static DEVICE void multiply_keys(const Word4* rows, const Word4* keys,
                                   float (&dots)[kRows][kKeys]) {
    const uint32_t own = thread_index() % 4 + 8 * lane_bit(4);
    UNROLL for (int octet = 0; octet < kKeyOctets; ++octet) {
      Word4 q[kSquares];
      UNROLL for (int i = 0; i < kSquares; ++i)
        q[i] = rows[octet * kBlockRows + 16 * i + own + 4 * lane_bit(2)];
      UNROLL for (int j = 0; j < kTileKeys / 16; ++j) {
        const Word4 k = keys[octet * kTileKeys + 16 * j + own + 4 * lane_bit(3)];
        UNROLL for (int i = 0; i < kSquares; ++i)
          multiply_square<false>(dots, i, 4 * j, q[i].lo, k.lo);
        UNROLL for (int i = 0; i < kSquares; ++i)
          multiply_square<false>(dots, i, 4 * j, q[i].hi, k.hi);
      }
    }
  }

  // Of each eight keys, a product first takes the four whose weights it holds, then its
  // neighbour's.
  static DEVICE void multiply_values(const Word2 (&fours)[kSquares][kKeys / 2], int first_eight,
                                     const Word4* values, float (&sums)[kRows][kSums], int first) {
    UNROLL for (int four = 0; four < kStepKeys / 4; ++four) {
      Word2 w[kSquares];
      UNROLL for (int i = 0; i < kSquares; ++i) {
        w[i] = fours[i][first_eight + four / 2];
        if (four % 2 != 0) w[i] = {shuffle_xor(w[i].x, 8), shuffle_xor(w[i].y, 8)};
      }
      const uint32_t slot = four / 2 * 8 + 4 * (lane_bit(3) ^ four % 2) + thread_index() % 4;
      UNROLL for (int n = 0; n < kPassWidth / 32; ++n) {
        const Word4 v = values[4 * n * kStepKeys + slot];
        UNROLL for (int i = 0; i < kSquares; ++i) {
          multiply_square<true>(sums, i, first + 8 * n, w[i], v.lo);
          multiply_square<true>(sums, i, first + 8 * n + 4, w[i], v.hi);
        }
      }
    }
  }

  const FlashForwardParams& p_;
  const Address query_, key_, value_;  // the first that this thread stages
  const int32_t first_octet_;          // of the values
  const float query_factor_;
  Prefetch<Reader, kStepItems / kForwardThreads> key_octets_;
  Prefetch<Reader, kPassWidth / 32> value_octets_;
};

}  // namespace oldflame::kernels
