// Reading keys and values, eight elements at a time.
#pragma once

#include "../common/elements.cuh"
#include "../weights/blocks.cuh"

namespace oldflame::kernels {

inline constexpr int kOctet = 8;

// The usual cache: F16 rows that start on 16 bytes. The load and the conversion are apart, so that
// several loads can be in flight.
struct AlignedHalves {
  static constexpr int kLoadsInFlight = kTarget == 30 ? 2 : 4;

  DEVICE void fetch(DType /*type*/, Address row, uint32_t octet) {
    bits = fetch4(row + 16 * octet);
  }
  DEVICE float operator[](int e) const { return vector_element<DType::kF16>(bits, e); }

  Word4 bits = {};
};

// Any other cache type or alignment.
struct AnyElements {
  static constexpr int kLoadsInFlight = 1;

  DEVICE void fetch(DType type, Address row, uint32_t octet) {
    if (type == DType::kQ8_0) {
      dequantise<DType::kQ8_0>(row, octet);
    } else if (type == DType::kQ4_0) {
      dequantise<DType::kQ4_0>(row, octet);
    } else if (type == DType::kQ5_0) {
      dequantise<DType::kQ5_0>(row, octet);
    } else if (type == DType::kF32) {
      UNROLL for (int e = 0; e < kOctet; ++e)
        values[e] = load<float>(row + 32 * octet + 4 * e);
    } else {
      UNROLL for (int e = 0; e < kOctet; ++e) {
        const uint32_t bits = load<uint16_t>(row + 16 * octet + 2 * e);
        values[e] = type == DType::kF16 ? widen_half(bits, 0) : widen_bfloat(bits, 0);
      }
    }
  }
  DEVICE float operator[](int e) const { return values[e]; }

  template <DType kType>
  DEVICE void dequantise(Address row, uint32_t octet) {
    // Blocks are aligned to two bytes only. An octet's codes lie in eight consecutive bytes, and
    // their fifth bits in one.
    const Address block = row + octet / 4 * Block<kType>::kBytes;
    uint32_t codes[kOctet] = {};
    visit_code<kType>(0, octet % 4 * kOctet, [&](Field field) {
      const uint32_t mask = (1U << field.width) - 1;
      if (field.width == 1) {
        const uint32_t bits = fetch_half_word(block + (field.byte & ~1U)) >> field.byte % 2 * 8;
        UNROLL for (int e = 0; e < kOctet; ++e)
          codes[e] |= (bits >> e & 1) << field.position;
        return;
      }
      UNROLL for (int e = 0; e < kOctet; e += 2) {
        const uint32_t bits = fetch_half_word(block + field.byte + e) >> field.bit;
        codes[e] |= bits & mask;
        codes[e + 1] |= bits >> 8 & mask;
      }
    });
    const Scales<kType> scales(fetch_half_word(block), 0, 0);
    UNROLL for (int e = 0; e < kOctet; ++e) {
      values[e] = scales.weight(0, codes[e] ^ Block<kType>::kCodeFlip);
    }
  }

  float values[kOctet] = {};
};

// The kernels are built once for each.
using CacheOctet = CACHE_READER;

}  // namespace oldflame::kernels
