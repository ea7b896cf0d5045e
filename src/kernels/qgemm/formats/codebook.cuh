// Reading the types whose weights come from a codebook, eight at a time.
#pragma once

#include "codebooks.hpp"
#include "levels.cuh"

namespace oldflame::kernels {

// In global memory: a warp's lookups differ, and constant memory would serve them one by one.
__attribute__((device)) Codebooks codebooks = kCodebooks;

// Eight consecutive weights. A nibble chooses each magnitude, and its top bit is the sign.
struct Octet {
  DEVICE float operator[](int e) const {
    const uint32_t signed_nibbles = nibbles >> e / 4 * 16;
    const uint32_t bytes = 64 * kEachByte + magnitudes.of(signed_nibbles) -
                           magnitudes.of((nibbles ^ 0x88888888) >> e / 4 * 16);
    return as_float(permute(bytes, as_word(0x1p23F), 0x7440 + e % 4)) - (0x1p23F + 64 + zero);
  }

  Magnitudes magnitudes;
  uint32_t nibbles;
  float scale;  // which operator[] leaves out
  float zero = 0;
};

// Bit n becomes the top bit of nibble n.
DEVICE uint32_t spread_signs(uint32_t byte) {
  uint32_t bits = (byte | byte << 12) & 0x000F000F;
  bits = (bits | bits << 6) & 0x03030303;
  return (bits << 3 | bits << 6) & 0x88888888;
}

// Seven signs are stored, and the eighth makes the count of minuses even.
DEVICE uint32_t spread_even_signs(uint32_t seven) {
  uint32_t parity = seven ^ seven >> 4;
  parity ^= parity >> 2;
  parity ^= parity >> 1;
  return spread_signs(seven | (parity & 1) << 7);
}

// Octet `n` of the 32 in a block.
template <DType kType>
DEVICE Octet read_octet(Address block, uint32_t n) {
  const auto byte = [=](uint32_t at) { return fetch_byte(block + at); };
  const auto pair = [=](uint32_t at) { return fetch_half_word(block + at); };
  // Steps are odd multiples of a power of two of the block's scale.
  const auto odd = [](uint32_t half, uint32_t multiple, float unit) {
    return widen_half(half, 0) * fma(static_cast<float>(multiple), 2 * unit, unit);
  };
  const auto nibble = [&](uint32_t first, uint32_t i) {
    return byte(first + i / 2) >> i % 2 * 4 & 15;
  };
  const auto two_quads = [](const uint16_t* book, uint32_t first, uint32_t second) {
    return book[first] | uint32_t{book[second]} << 16;
  };

  if constexpr (kType == DType::kIQ1_S) {
    const uint32_t shared = pair(34 + n / 4 * 2);
    const uint32_t entry = byte(2 + n) | (shared >> n % 4 * 3 & 7) << 8;
    return {{kIQ1Magnitudes},
            codebooks.iq1[entry],
            odd(pair(0), shared >> 12 & 7, 0.125F),
            shared >> 15 != 0 ? 9.F : 7.F};
  } else if constexpr (kType == DType::kIQ1_M) {
    uint32_t half = 0;
    UNROLL for (int i = 0; i < 4; ++i)
      half |= pair(48 + 2 * i) >> 12 << 4 * i;
    const uint32_t top = nibble(32, n);
    return {{kIQ1Magnitudes},
            codebooks.iq1[byte(n) | (top & 7) << 8],
            odd(half, pair(48 + n / 8 * 2) >> n / 2 % 4 * 3 & 7, 0.125F),
            top >> 3 != 0 ? 9.F : 7.F};
  } else if constexpr (kType == DType::kIQ2_XXS || kType == DType::kIQ3_XXS) {
    constexpr bool kTwo = kType == DType::kIQ2_XXS;
    const uint32_t at = kTwo ? 6 + n / 4 * 8 : 66 + n / 4 * 4;
    const uint32_t shared = pair(at) | pair(at + 2) << 16;
    const uint32_t signs = spread_even_signs(shared >> n % 4 * 7 & 127);
    if constexpr (kTwo) {
      return {{kIQ2Magnitudes},
              codebooks.iq2_xxs[byte(2 + n / 4 * 8 + n % 4)] | signs,
              odd(pair(0), shared >> 28, 0.125F)};
    }
    const uint32_t entries = pair(2 + 2 * n);
    return {{kIQ3XXSMagnitudes},
            two_quads(codebooks.iq3_xxs, entries & 255, entries >> 8) | signs,
            odd(pair(0), shared >> 28, 0.25F)};
  } else if constexpr (kType == DType::kIQ2_XS) {
    const uint32_t bits = pair(2 + 2 * n);
    return {{kIQ2Magnitudes},
            codebooks.iq2_xs[bits & 511] | spread_even_signs(bits >> 9),
            odd(pair(0), nibble(66, n / 2), 0.125F)};
  } else if constexpr (kType == DType::kIQ2_S) {
    const uint32_t entry = byte(2 + n) | (byte(66 + n / 4) >> n % 4 * 2 & 3) << 8;
    return {{kIQ2Magnitudes},
            codebooks.iq2_s[entry] | spread_signs(byte(34 + n)),
            odd(pair(0), nibble(74, n / 2), 0.125F)};
  } else {
    static_assert(kType == DType::kIQ3_S);
    const uint32_t entries = pair(2 + 2 * n);
    const uint32_t tops = byte(66 + n / 4) >> n % 4 * 2;
    return {{kIQ3SMagnitudes},
            two_quads(codebooks.iq3_s, (entries & 255) | (tops & 1) << 8,
                      entries >> 8 | (tops & 2) << 7) |
                spread_signs(byte(74 + n)),
            odd(pair(0), nibble(106, n / 4), 1)};
  }
}

}  // namespace oldflame::kernels
