// What flash attention does to a tile's scores besides the softmax: masks, ALiBi and dropout.
#pragma once

#include "../random/philox.cuh"
#include "../softmax/alibi.cuh"
#include "forward_rows.cuh"
#include "mask.cuh"

namespace oldflame::kernels {

// What the mask, the diagonal and the end of the keys do to a tile: hide all of it, nothing at all,
// or anything else.
enum class Cover : uint8_t { kHidden, kClear, kMixed };

template <typename Engine>
class TileMask {
 public:
  using Share = ForwardShare<Engine::kBlockRows>;
  using Scores = float[Engine::kRows][Engine::kKeys];

  DEVICE TileMask(const FlashForwardParams& p, const Share& share)
      : p_(p), clear_end_(min(p.keys, share.query(0) + p.diagonal + 1)), probe_(p, share) {}

  // Starts the loads that cover() needs.
  DEVICE void fetch(const Share& share, int32_t first) {
    if (__builtin_expect(!can_probe(first), 0)) {
      // Set, so that they are not held throughout; and opaquely, so that it is only done here.
      UNROLL for (int i = 0; i < 4 * kProbes; ++i)
        probed_[i / 4][i % 4] = opaque(0U);
      return;
    }
    const Probe probe = Engine::kHoldsAddresses ? probe_ : Probe(p_, share);
    Address row = probe.first + 2ULL * static_cast<uint32_t>(first);
    UNROLL for (Word4& pairs : probed_) {
      pairs = fetch4(row);
      row = opaque(row + probe.stride);
    }
  }

  // The whole block calls this, which is a barrier, and gets one answer.
  DEVICE Cover cover(const Share& share, int32_t first) const {
    const Cover unmasked = may_be_cut(first) ? Cover::kMixed : Cover::kClear;
    if (__builtin_expect(!can_probe(first), 0)) {
      if (!any_in_block(p_.mask.data == 0 || shows_any(share, first))) return Cover::kHidden;
      return p_.mask.data == 0 ? unmasked : Cover::kMixed;
    }
    uint32_t any = 0;
    uint32_t all = ~0U;
    UNROLL for (const Word4 pairs : probed_) {
      any |= pairs.x | pairs.y | pairs.z | pairs.w;
      all &= pairs.x & pairs.y & pairs.z & pairs.w;
    }
    if (__builtin_expect(!any_in_block(any != 0), 1)) return unmasked;
    const bool shows = any != p_.hidden_pair || all != p_.hidden_pair;
    return any_in_block(shows) ? Cover::kMixed : Cover::kHidden;
  }

  DEVICE void apply(const Share& share, int32_t first, Scores& scores) const {
    if (p_.mask.data != 0) {
      const bool f16 = p_.mask_type == DType::kF16 && p_.mask_key_step == 1;
      f16&& first + kTileKeys <= p_.keys ? add_f16(share, first, scores)
                                         : add_any(share, first, scores);
    }
    if (!may_be_cut(first)) return;
    UNROLL for (int r = 0; r < kRows; ++r) {
      const int32_t end = min(p_.keys, share.query(Engine::row_of(r)) + p_.diagonal + 1);
      const int32_t count = count_below<kKeyStep>(first + Engine::own_key(), end);
      UNROLL for (int c = 0; c < kKeys; ++c)
        scores[r][c] = c < count ? scores[r][c] : kMinusInfinity;
    }
  }

 private:
  static constexpr int kTileKeys = Engine::kTileKeys;
  static constexpr int kVectors = kTileKeys / 8;  // along a row of a 16-bit mask
  static constexpr int kProbes = Engine::kBlockRows * kVectors / kForwardThreads;
  static constexpr int kRows = Engine::kRows;
  static constexpr int kKeys = Engine::kKeys;
  static constexpr int kKeyStep = Engine::kKeyStep;

  // The vectors of the mask that a thread looks at. Threads may look at the same queries, so long
  // as they cover the block's and no others.
  struct Probe {
    DEVICE Probe(const FlashForwardParams& p, const Share& share) {
      const int32_t queries = share.queries();
      const int32_t own = share.thread / kVectors;
      const bool few = queries <= kForwardThreads / kVectors;
      const int32_t query = few ? min(own, queries - 1) : min(own * kProbes, queries - kProbes);
      first = share.mask_of(0) +
              Address{static_cast<uint32_t>(query)} * static_cast<uint32_t>(p.mask.stride) +
              16 * (share.thread % kVectors);
      stride = few ? 0 : static_cast<uint32_t>(p.mask.stride);
    }

    Address first;
    uint32_t stride;
  };

  // sm_30 has no registers for either of these short cuts.
  DEVICE bool may_be_cut(int32_t first) const { return kParks || first + kTileKeys > clear_end_; }
  DEVICE bool can_probe(int32_t first) const {
    return kTarget > 30 && p_.hidden_pair != 0 && first <= p_.keys - kTileKeys;
  }

  // A hidden key stays hidden even if its cell of the cache holds no number.
  static DEVICE float biased(float score, float slope, float bias) {
    return opaque(bias == kMinusInfinity ? bias : fma(slope, bias, score));
  }
  DEVICE float slope(const Share& share, uint32_t row) const {
    return p_.slopes.log2_ratio == 0 ? 1 : slope_of(p_.slopes, share.head(row));
  }

  DEVICE void add_f16(const Share& share, int32_t first, Scores& scores) const {
    UNROLL for (int r = 0; r < kRows; ++r) {
      const uint32_t row = Engine::row_of(r);
      const Address own = share.mask_of(row) + 2 * (first + Engine::own_key());
      const float own_slope = slope(share, row);
      UNROLL for (int c = 0; c < kKeys; ++c) {
        const float bias = widen_half(fetch_half_word(own + 2 * kKeyStep * c), 0);
        scores[r][c] = biased(scores[r][c], own_slope, bias);
      }
    }
  }

  // To keep the code short, the scores take turns in the first registers.
  DEVICE void add_any(const Share& share, int32_t first, Scores& scores) const {
    constexpr int kTurn = kTarget == 30 ? 4 : 8;
    const auto at = [&](int i) INLINED -> float& { return scores[i / kKeys][i % kKeys]; };
    NO_UNROLL for (uint32_t done = 0; done < kRows * kKeys; done += kTurn) {
      const uint32_t row = Engine::row_of(done / kKeys);
      const int32_t key = first + Engine::own_key() + done % kKeys * kKeyStep;
      const Run keys = {key * p_.mask_key_step, kKeyStep * opaque(p_.mask_key_step),
                        count_below<kKeyStep>(key, p_.keys)};
      auto turn = read_mask<kTurn>({share.mask_of(row), p_.mask_type}, keys);
      const float own_slope = slope(share, row);
      turn.each([&](float bias, int i, int) INLINED { return biased(at(i), own_slope, bias); });
      UNROLL for (int i = 0; i < kRows * kKeys; ++i)
        at(i) = i + kTurn < kRows * kKeys ? at(i + kTurn) : turn[i % kTurn][0];
    }
  }

  // Of one key, for a mask of any type and strides.
  DEVICE bool shows_any(const Share& share, int32_t first) const {
    constexpr int kInFlight = kTarget > 30 ? 4 : 2;
    const int32_t key = min<int32_t>(first + share.thread % kTileKeys, p_.keys - 1);
    const uint32_t bytes = p_.mask_type == DType::kBool ? 1 : float_bytes(p_.mask_type);
    const uint32_t last = share.queries() - 1;
    const Address column = share.mask_of(0) + Address{key * p_.mask_key_step} * bytes;
    bool shows = false;
    NO_UNROLL for (uint32_t done = 0; done <= last && !shows; done += kInFlight) {
      Address places[kInFlight];
      UNROLL for (uint32_t i = 0; i < kInFlight; ++i)
        places[i] = column + min(done + i, last) * p_.mask.stride;
      const auto each_query = [&](auto is_shown) INLINED {
        UNROLL for (const Address at : places)
          shows |= is_shown(at);
      };
      if (bytes == 4) {
        each_query([](Address at) INLINED { return fetch_float(at) != kMinusInfinity; });
      } else if (bytes == 2) {
        const uint32_t hidden = p_.mask_type == DType::kF16 ? 0xFC00 : 0xFF80;
        each_query([&](Address at) INLINED { return fetch_half_word(at) != hidden; });
      } else {
        each_query([](Address at) INLINED { return fetch_byte(at) != 0; });
      }
    }
    return shows;
  }

  const FlashForwardParams& p_;
  const int32_t clear_end_;  // the diagonal hides no key before this one
  const Probe probe_;
  Word4 probed_[kProbes];
};

// Zeroes the weights that the backward pass will: a call of Philox serves two queries by four keys,
// both 16 apart. Heads are not grouped here.
template <typename Engine>
DEVICE void drop_weights(const FlashForwardParams& p, const ForwardShare<Engine::kBlockRows>& share,
                         uint32_t first, float (&weights)[Engine::kRows][Engine::kKeys]) {
  constexpr uint32_t kServed = min(Engine::kTileKeys / 16, 4);  // of a row's keys, by a call
  constexpr uint32_t kCalls = Engine::kKeys / kServed;          // for a row
  constexpr uint32_t kApart = 16 / Engine::kKeyStep;            // 16 keys, in a thread's columns
  const uint32_t head = share.batch * p.groups.value + share.group;
  using Bits = Either<Engine::kRows * Engine::kKeys <= 32, uint32_t, uint64_t>;
  Bits kept = 0;
  NO_UNROLL for (uint32_t n = 0; n < Engine::kRows * kCalls; ++n) {
    const uint32_t query = share.first_row + Engine::row_of(n / kCalls);
    const uint32_t c = n % kCalls / kApart * kServed * kApart + n % kCalls % kApart;
    const uint32_t key = first + Engine::own_key() + c * Engine::kKeyStep;
    const uint32_t high = (head * ((p.queries + 63U) / 64) + query / 64) * 16 + query % 16;
    const uint32_t low = 2 * (key / 64 * 16 + key % 16) + query / 32 % 2;
    // Seeming to depend on the key, the rounds' keys are not worked out ahead and spilled.
    const uint64_t seed = p.seed + uint64_t{opaque(key) >> 31} * 0x100000001;
    const Word4 bits = philox(seed, p.offset, uint64_t{high} << 32 | low);
    Word2 own = query / 16 % 2 == 0 ? bits.lo : bits.hi;
    if (kServed == 2 && key / 32 % 2 != 0) own.x = own.y;
    uint32_t four = 0;
    UNROLL for (uint32_t i = 0; i < kServed; ++i)
      four |= uint32_t{(own[i / 2] >> 16 * (i % 2) & 0xFFFF) >= p.drop_below} << i * kApart;
    kept |= Bits{four} << (n / kCalls * Engine::kKeys + c);
  }
  const auto words = bit_cast<Word2>(uint64_t{kept});
  UNROLL for (int i = 0; i < Engine::kRows * Engine::kKeys; ++i) {
    if ((words[i / 32] >> i % 32 & 1) == 0) weights[i / Engine::kKeys][i % Engine::kKeys] = 0;
  }
}

}  // namespace oldflame::kernels
