// Operands on their way to half arithmetic: eight rows, or columns, of one depth in 16 bytes.
#pragma once

#include "../qgemm/scaling.cuh"
#include "operands.cuh"

namespace oldflame::kernels {

// Each row and column is multiplied by the power of two that ranges.cuh found for it.
template <DType kType>
struct Scaled : Shorts<kType> {
  // A position in the order of the tile has a word of the table.
  static DEVICE void enter(uint32_t* table, uint32_t position, float scale) {
    if constexpr (kType == DType::kBF16) {
      table[position] = as_word(scale);
    } else {
      // A scale may reach 2^28, so it takes two halves. Neighbours pair theirs.
      const float first = min(scale, power_of_two(14));
      auto* halves = reinterpret_cast<uint16_t*>(table + position / 2 * 2) + position % 2;
      halves[0] = narrow_to_half(first);
      halves[2] = narrow_to_half(scale * inverse_of_scale(first));
    }
  }

  static DEVICE uint32_t pair(uint32_t low, uint32_t high, Word2 entries) {
    if constexpr (kType == DType::kBF16) {
      return make_half2(widen_bfloat(low, 0) * as_float(entries.x),
                        widen_bfloat(high, 0) * as_float(entries.y));
    } else {
      return multiply_half2(multiply_half2(permute(low, high, 0x5410), entries.x), entries.y);
    }
  }
};

// Quads 2i and 2i + 1 of a thread's slice.
template <typename Format, int kExtent, int kDepth, int kLanes>
DEVICE Word4 octet_of(const Slice<Format, kExtent, kDepth, kLanes>& slice, int i) {
  Word4 pairs;
  UNROLL for (int half = 0; half < 2; ++half) {
    const int quad = 2 * i + half;
    const uint32_t* raw = slice.raw + 4 * quad;
    if constexpr (kIsScaled<Format>) {
      const Word4 entries = vector_at<Word4>(slice.scales[4 * (slice.lane + quad * kLanes)]);
      pairs[2 * half] = Format::pair(raw[0], raw[1], entries.lo);
      pairs[2 * half + 1] = Format::pair(raw[2], raw[3], entries.hi);
    } else {
      pairs[2 * half] = permute(raw[0], raw[1], 0x5410);
      pairs[2 * half + 1] = permute(raw[2], raw[3], 0x5410);
    }
  }
  return pairs;
}

// A thread's octets lie eight apart.
DEVICE void stage_octets(const auto& slice, Word4* first) {
  UNROLL for (int i = 0; i < slice.kQuads / 2; ++i)
    first[8 * i] = octet_of(slice, i);
}

}  // namespace oldflame::kernels
