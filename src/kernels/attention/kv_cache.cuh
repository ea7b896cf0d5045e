// Reads and dequantises the KV cache, eight elements (an octet) at a time.
#pragma once

#include "../common/elements.cuh"
#include "../qgemm/formats/gguf_blocks.cuh"

namespace oldflame::kernels {

inline constexpr int kOctet = 8;

// The usual cache: F16 rows that start on 16 bytes. The load and the conversion are apart, so that
// several loads can be in flight.
struct AlignedHalves {
  static constexpr int kLoadsInFlight = kTarget == 30 ? 2 : 4;
  static constexpr int kAlternates = kLoadsInFlight / 2;

  // Octets `first`, `first` + 2 and so on, of a row that has `count`.
  static DEVICE void fetch_alternate(DType type, Address row, uint32_t first, uint32_t count,
                                     AlignedHalves (&octets)[kAlternates]) {
    UNROLL for (int n = 0; n < kAlternates; ++n) {
      if (first + 2 * n < count) octets[n].fetch(type, row, first + 2 * n);
    }
  }

  DEVICE void fetch(DType /*type*/, Address row, uint32_t octet) {
    bits = fetch4(row + 16 * octet);
  }
  DEVICE float operator[](int e) const { return vector_element<DType::kF16>(bits, e); }

  Word4 bits = {};
};

// Any other cache type or alignment.
struct AnyElements {
  static constexpr int kLoadsInFlight = 1;
  static constexpr int kAlternates = 2;

  static DEVICE void fetch_alternate(DType type, Address row, uint32_t first, uint32_t count,
                                     AnyElements (&octets)[kAlternates]) {
    if (is_quantised(type)) return dequantise<kAlternates>(type, row, first, octets);
    UNROLL for (int n = 0; n < kAlternates; ++n) {
      if (first + 2 * n < count) octets[n].widen(type, row, first + 2 * n);
    }
  }

  DEVICE void fetch(DType type, Address row, uint32_t octet) {
    if (is_quantised(type)) return dequantise<1>(type, row, octet, this);
    widen(type, row, octet);
  }
  DEVICE float operator[](int e) const { return values[e]; }

  DEVICE void widen(DType type, Address row, uint32_t octet) {
    if (type == DType::kF32) {
      UNROLL for (int e = 0; e < kOctet; ++e)
        values[e] = load<float>(row + 32 * octet + 4 * e);
    } else {
      UNROLL for (int e = 0; e < kOctet; ++e) {
        const uint32_t bits = load<uint16_t>(row + 16 * octet + 2 * e);
        values[e] = type == DType::kF16 ? widen_half(bits, 0) : widen_bfloat(bits, 0);
      }
    }
  }

  template <int kCount>
  static DEVICE void dequantise(DType type, Address row, uint32_t first, AnyElements* octets) {
    if (type == DType::kQ8_0) {
      dequantise<DType::kQ8_0, kCount>(row, first, octets);
    } else if (type == DType::kQ4_0) {
      dequantise<DType::kQ4_0, kCount>(row, first, octets);
    } else {
      dequantise<DType::kQ5_0, kCount>(row, first, octets);
    }
  }

  // One octet, or two that lie half a block apart: those share a scale, and nibbles their bytes.
  template <DType kType, int kCount>
  static DEVICE void dequantise(Address row, uint32_t first, AnyElements* octets) {
    // Otherwise every type's offsets are worked out ahead of the caller's loop, and spill.
    first = opaque(first);
    // Blocks are aligned to two bytes only. An octet's codes lie in eight consecutive bytes, and
    // their fifth bits in one.
    const Address block = row + first / 4 * Block<kType>::kBytes;
    const Scales<kType> scales(fetch_half_word(block), 0, 0);
    uint32_t pairs[kOctet / 2];
    UNROLL for (int n = 0; n < kCount; ++n) {
      uint32_t codes[kOctet] = {};
      visit_code<kType>(0, (first % (4 / kCount) + 2 * n) * kOctet, [&](Field field) {
        const uint32_t mask = (1U << field.width) - 1;
        if (field.width == 1) {
          const uint32_t bits = fetch_half_word(block + (field.byte & ~1U)) >> field.byte % 2 * 8;
          UNROLL for (int e = 0; e < kOctet; ++e)
            codes[e] |= (bits >> e & 1) << field.position;
          return;
        }
        UNROLL for (int e = 0; e < kOctet; e += 2) {
          if (n == 0 || field.width == 8) pairs[e / 2] = fetch_half_word(block + field.byte + e);
          const uint32_t bits = pairs[e / 2] >> field.bit;
          codes[e] |= bits & mask;
          codes[e + 1] |= bits >> 8 & mask;
        }
      });
      UNROLL for (int e = 0; e < kOctet; ++e) {
        octets[n].values[e] = scales.weight(0, codes[e] ^ Block<kType>::kCodeFlip);
      }
    }
  }

  float values[kOctet] = {};
};

// The kernels are built once for each.
using CacheOctet = CACHE_READER;

}  // namespace oldflame::kernels
