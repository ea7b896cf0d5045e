// Reads and dequantises the KV cache, eight elements (an octet) at a time.
#pragma once

#include "../common/elements.cuh"
#include "../copy/cache_format.hpp"
#include "../qgemm/formats/levels.cuh"

namespace oldflame::kernels {

inline constexpr int kOctet = 8;

// The rows that a lane reads together. Those that are not `present` read as zeros.
template <int kRows>
struct CacheRows {
  Address address[kRows];
  bool present[kRows];
};

// The readers take the same kOctets octets of kRows rows, with all the loads in flight together.
// They take one octet, or two that lie half a quantised block apart: those share a scale, and
// nibbles their bytes. A row has `size` elements, and reads as zeros beyond.

// The usual cache: F16 rows of whole octets that start on 16 bytes.
template <int kRows, int kOctets>
class HalfOctets {
 public:
  static constexpr bool kOnlyHalves = true;

  DEVICE void fetch(const CacheFormat& /*format*/, uint32_t size, const CacheRows<kRows>& rows,
                    uint32_t first) {
    UNROLL for (int r = 0; r < kRows; ++r) {
      UNROLL for (int n = 0; n < kOctets; ++n) {
        const uint32_t octet = first + 2 * n;
        if (rows.present[r] && kOctet * octet < size) {
          bits_[r][n] = fetch4(rows.address[r] + 16 * first + 32 * n);
        }
      }
    }
  }
  DEVICE float at(int row, int n, int e) const {
    return vector_element<DType::kF16>(bits_[row][n], e);
  }

 private:
  Word4 bits_[kRows][kOctets] = {};
};

// Any type. Rows of a float type are whole, aligned runs of four elements.
template <int kRows, int kOctets>
class AnyOctets {
 public:
  static constexpr bool kOnlyHalves = false;

  DEVICE void fetch(const CacheFormat& format, uint32_t size, const CacheRows<kRows>& rows,
                    uint32_t first) {
    // Otherwise every type's offsets are worked out ahead of the caller's loop, and spill.
    first = opaque(first);
    if (is_quantised(format.type)) return dequantise(format, rows, first);
    const auto has = [&](Quad q) INLINED {
      return rows.present[q.row] && kOctet * first + q.offset() < size;
    };
    if (format.type == DType::kF32) {
      return each_quad([&](Quad q) INLINED {
        const Address address = rows.address[q.row] + 32 * first + 4 * q.offset();
        quads_[q.index()] = has(q) ? fetch_floats(address) : Float4{};
      });
    }
    Word2 halves[kQuads];
    each_quad([&](Quad q) INLINED {
      const Address address = rows.address[q.row] + 16 * first + 2 * q.offset();
      halves[q.index()] = has(q) ? fetch2(address) : Word2{};
    });
    if (format.type == DType::kF16) {
      fill([&](Quad q, int e) INLINED { return widen_half(halves[q.index()][e / 2], e % 2); });
    } else {
      fill([&](Quad q, int e) INLINED { return widen_bfloat(halves[q.index()][e / 2], e % 2); });
    }
  }
  DEVICE float at(int row, int n, int e) const {
    return quads_[Quad{row, n, e / 4}.index()][e % 4];
  }

  DEVICE void dequantise(const CacheFormat& format, const CacheRows<kRows>& rows, uint32_t first) {
    // Blocks are aligned to two bytes only. An octet's codes lie in eight consecutive bytes, and
    // their fifth bits in one.
    const bool bytes = format.type == DType::kQ8_0;
    const uint32_t place = first % (4 / kOctets);
    uint32_t scales[kRows] = {}, minimums[kRows] = {}, fifth_bits[kRows][kOctets] = {};
    uint32_t pairs[kRows][kOctets][4] = {};
    UNROLL for (int r = 0; r < kRows; ++r) {
      if (!rows.present[r]) continue;
      const Address block = rows.address[r] + first / 4 * format.block_bytes;
      const Address codes = block + (format.first_code + kOctet * (bytes ? place : place % 2));
      scales[r] = fetch_half_word(block);
      if (format.has_minimum) minimums[r] = fetch_half_word(block + 2);
      UNROLL for (int n = 0; n < kOctets; ++n) {
        if (format.has_fifth_bits) {
          fifth_bits[r][n] = fetch_byte(block + (format.first_code - 4 + place) + 2 * n);
        }
        if (n > 0 && !bytes) continue;
        UNROLL for (int i = 0; i < 4; ++i)
          pairs[r][n][i] = fetch_half_word(codes + 16 * n + 2 * i);
      }
    }

    uint32_t codes[kQuads];
    const auto change = [&](auto code) INLINED {
      each_quad([&](Quad q) INLINED { codes[q.index()] = code(q, codes[q.index()]); });
    };
    const auto word = [&](Quad q, int n) INLINED {
      return permute(pairs[q.row][n][2 * q.half], pairs[q.row][n][2 * q.half + 1], 0x5410);
    };
    if (bytes) {
      each_quad([&](Quad q) INLINED { codes[q.index()] = word(q, q.octet) ^ 0x80 * kEachByte; });
    } else {
      each_quad([&](Quad q) INLINED {
        codes[q.index()] = word(q, 0) >> (place / 2 + q.octet) * 4 & 15 * kEachByte;
      });
      if (format.has_fifth_bits) {
        // The product moves each of four bits to bit 4 of a byte.
        change([&](Quad q, uint32_t low) INLINED {
          const uint32_t four = fifth_bits[q.row][q.octet] >> 4 * q.half & 15;
          return low | (four * 0x02040810 & 16 * kEachByte);
        });
      } else if (format.type == DType::kIQ4_NL) {
        change([](Quad, uint32_t nibbles) INLINED {
          return levels_of<DType::kIQ4_NL>(permute(nibbles | nibbles >> 4, 0, 0x4420));
        });
      }
    }
    fill([&](Quad q, int e) INLINED {
      const float scale = widen_half(scales[q.row], 0);
      const float offset = fma(-format.zero, scale, widen_half(minimums[q.row], 0));
      return fma(static_cast<float>(static_cast<uint8_t>(codes[q.index()] >> 8 * e)), scale,
                 offset);
    });
  }

 private:
  static constexpr int kQuads = 2 * kRows * kOctets;

  // Half an octet.
  struct Quad {
    constexpr int index() const { return (row * kOctets + octet) * 2 + half; }
    constexpr uint32_t offset() const { return 2 * kOctet * octet + 4 * half; }  // in elements

    int row, octet, half;
  };

  template <typename Visit>
  static DEVICE void each_quad(Visit visit) {
    UNROLL for (int i = 0; i < kQuads; ++i)
      visit(Quad{i / 2 / kOctets, i / 2 % kOctets, i % 2});
  }
  template <typename Element>
  DEVICE void fill(Element element) {
    each_quad([&](Quad q) INLINED {
      quads_[q.index()] = {element(q, 0), element(q, 1), element(q, 2), element(q, 3)};
    });
  }

  Float4 quads_[kQuads] = {};
};

// One octet of any type and alignment, which is zeros until it is fetched.
struct AnyElements {
  DEVICE void fetch(DType type, Address row, uint32_t octet) {
    if (is_quantised(type)) {
      AnyOctets<1, 1> one;
      one.dequantise(CacheFormat::of(type), {{row}, {true}}, opaque(octet));
      UNROLL for (int e = 0; e < kOctet; ++e)
        values[e] = one.at(0, 0, e);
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

  float values[kOctet] = {};
};

}  // namespace oldflame::kernels
