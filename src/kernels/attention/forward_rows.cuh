// Where a block of flash attention finds its queries, keys and values, and how it reads them.
#pragma once

#include "../common/choose.cuh"
#include "flash_forward.hpp"
#include "kv_cache.cuh"

namespace oldflame::kernels {

// Hides the thread's index from clang, so that what follows from it is not held in registers.
DEVICE uint32_t thread_afresh() { return opaque(thread_index()) % kForwardThreads; }

// With 63 registers, a thread's sums wait in shared memory while it finds a tile's weights, and
// the weights wait there while it adds to the sums.
inline constexpr bool kParks = kTarget == 30;
DEVICE float& parked(int index) {
  static SHARED float places[16][kForwardThreads];
  return places[index][thread_afresh()];
}

// A block's rows and keys. Whatever can spare the time makes its own, and holds no registers
// meanwhile. Seeming to depend on `key`, which is never negative, keeps even ptxas from moving the
// arithmetic out of the loop over keys.
template <int kBlockRows>
struct ForwardShare {
  DEVICE ForwardShare(const FlashForwardParams& params, uint32_t block, int32_t key) : p(params) {
    const uint32_t zero = opaque(key) >> 31;
    thread = (thread_index() + zero) % kForwardThreads;
    block += zero;
    split = p.splits.take(block);
    tile = block;
    slice = p.slices.take(block);
    // Under a causal mask the last queries have the most to do, so they start first.
    first_row = (p.row_tiles.value - 1 - p.row_tiles.take(block)) * kBlockRows;
    group = p.groups.take(block);
    batch = block;
  }

  // Rows past the last repeat it.
  DEVICE uint32_t row(uint32_t index) const { return min<uint32_t>(first_row + index, p.rows - 1); }
  DEVICE int32_t query(uint32_t index) const { return p.group.quotient(row(index)); }
  DEVICE int32_t queries() const { return query(kBlockRows - 1) - query(0) + 1; }
  DEVICE uint32_t head(uint32_t index) const {
    return group * p.group.value + p.group.remainder(row(index));
  }
  DEVICE Address row_of(const Heads& tensor, uint32_t index) const {
    return tensor.at(query(index), head(index), batch);
  }
  DEVICE Address first_of(const Heads& cache) const {
    return cache.at(0, p.groups_per_key_head.quotient(group),
                    p.batches_per_key_batch.quotient(batch));
  }
  DEVICE Address mask_of(uint32_t index) const {
    return p.mask.at(query(index), p.mask_heads.remainder(group), p.mask_batches.remainder(batch));
  }
  DEVICE int32_t first_key() const { return split * p.keys_per_split; }
  DEVICE int32_t end_key() const {
    return min(min(first_key() + p.keys_per_split, p.keys), query(kBlockRows - 1) + p.diagonal + 1);
  }

  const FlashForwardParams& p;
  uint32_t thread, split, tile, slice, first_row, group, batch;
};

// Eight elements of a row, of which the first `left` exist. The others read as zeros.
struct OctetPlace {
  Address row;
  int32_t octet, left;
};

using FloatOctet = float[kOctet];

DEVICE Word4 narrow_octet(const FloatOctet& x, float factor) {
  Word4 pairs;
  UNROLL for (int i = 0; i < 4; ++i)
    pairs[i] = make_half2(x[2 * i] * factor, x[2 * i + 1] * factor);
  return pairs;
}

// Readers load an octet apart from converting it, so that loads can be in flight meanwhile. This
// one is for F16 rows of whole, aligned octets.
struct F16Reader {
  DEVICE void fetch(DType /*type*/, OctetPlace at) {
    bits = at.left > 0 ? fetch4(at.row + 16LL * at.octet) : Word4{};
  }
  DEVICE void widen(DType /*type*/, FloatOctet& x) const {
    UNROLL for (int e = 0; e < kOctet; ++e)
      x[e] = vector_element<DType::kF16>(bits, e);
  }
  DEVICE Word4 halves(float /*factor*/) const { return bits; }

  Word4 bits;
};

// For F32, F16 and BF16 rows of whole, aligned runs of four.
struct FloatsReader {
  DEVICE void fetch(DType type, OctetPlace at) {
    low = high = Word4{};
    if (type == DType::kF32) {
      if (at.left > 0) low = fetch4(at.row + 32LL * at.octet);
      if (at.left > 4) high = fetch4(at.row + 32LL * at.octet + 16);
    } else {
      if (at.left > 0) low.lo = fetch2(at.row + 16LL * at.octet);
      if (at.left > 4) low.hi = fetch2(at.row + 16LL * at.octet + 8);
    }
  }
  DEVICE void widen(DType type, FloatOctet& x) const {
    UNROLL for (int e = 0; e < kOctet; ++e)
      x[e] = as_float(e < 4 ? low[e % 4] : high[e % 4]);
    if (type == DType::kF16) {
      UNROLL for (int e = 0; e < kOctet; ++e)
        x[e] = vector_element<DType::kF16>(low, e);
    } else if (type == DType::kBF16) {
      UNROLL for (int e = 0; e < kOctet; ++e)
        x[e] = vector_element<DType::kBF16>(low, e);
    }
  }

  Word4 low, high;
};

// For rows of whole octets of any cache type and alignment. It converts as it loads.
struct AnyReader {
  DEVICE void fetch(DType type, OctetPlace at) {
    elements = {};
    if (at.left > 0) elements.fetch(type, at.row, at.octet);
  }
  DEVICE void widen(DType /*type*/, FloatOctet& x) const {
    UNROLL for (int e = 0; e < kOctet; ++e)
      x[e] = elements[e];
  }
  DEVICE Word4 halves(float factor) const {
    FloatOctet x;
    widen({}, x);
    return narrow_octet(x, factor);
  }

  AnyElements elements;
};

// A thread's share of a step, on its way to shared memory. `place(n)` gives its nth octet. Where
// registers or the reader allow no prefetch, each() loads the octets itself.
template <typename Reader, int kCount>
class Prefetch {
 public:
  // `whole` promises that all their elements exist, which spares the tests.
  template <typename Place>
  DEVICE void fetch(DType type, bool whole, Place place) {
    if (!kAhead) return;
    if (__builtin_expect(whole, 1)) {
      UNROLL for (int n = 0; n < kCount; ++n)
        octets_[n].fetch(type, {place(n).row, place(n).octet, kOctet});
    } else {
      UNROLL for (int n = 0; n < kCount; ++n)
        octets_[n].fetch(type, {place(n).row, opaque(place(n).octet), opaque(place(n).left)});
    }
  }

  template <typename Place, typename Use>
  DEVICE void each(DType type, Place place, Use use) {
    if constexpr (kAhead) {
      UNROLL for (int n = 0; n < kCount; ++n)
        use(n, octets_[n]);
    } else {
      NO_UNROLL for (int n = 0; n < kCount; ++n) {
        Reader octet;
        octet.fetch(type, place(n));
        use(n, octet);
      }
    }
  }

 private:
  static constexpr bool kAhead = kTarget > 30 && !__is_same(Reader, AnyReader);

  Reader octets_[kCount];
};

// The power of two that brings a query's largest element just below 2^kTopLog2.
template <int kTopLog2>
DEVICE float query_factor(DType type, Address query, int32_t size) {
  constexpr int kInFlight = 8;
  float largest = 0;
  NO_UNROLL for (int32_t first = 0; first * kOctet < size; first += kInFlight) {
    FloatsReader octets[kInFlight];
    UNROLL for (int n = 0; n < kInFlight; ++n)
      octets[n].fetch(type, {query, first + n, size - (first + n) * kOctet});
    UNROLL for (const FloatsReader& octet : octets) {
      FloatOctet x;
      octet.widen(type, x);
      UNROLL for (const float element : x)
        largest = max(largest, abs(element));
    }
  }
  const int32_t exponent = kTopLog2 + 126 - static_cast<int32_t>(as_word(largest) >> 23);
  return power_of_two(min(max(exponent, -126), 126));
}

// Exact, for a power of two from 2^-126 to 2^126.
DEVICE float inverse_of_power(float power) { return as_float((254U << 23) - as_word(power)); }

}  // namespace oldflame::kernels
