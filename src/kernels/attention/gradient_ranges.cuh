// How BF16 tensors become halves for attention's backward pass on tensor cores.
//
// For each key head, each of the four tensors is scaled so that its largest value has FP16's
// highest exponent. A key head that would lose accuracy by this is left to the FP32 kernel.
#pragma once

#include "../common/block_reduce.cuh"
#include "flash_sdpa.hpp"

namespace oldflame::kernels {

class GradientRanges {
 public:
  enum Which { kQueries, kKeys, kValues, kOutGradient };

  // Those of F16 tensors, which are not scaled.
  DEVICE GradientRanges() = default;
  DEVICE GradientRanges(const SdpaParams& p, uint32_t key_head, uint32_t batch)
      : exponents_(fetch1(p.ranges + 4ULL * (batch * p.key_heads.value + key_head))) {}

  // The forward pass summed the scores in FP32, and large ones must be rounded in just the same
  // way.
  DEVICE bool suit_tensor_cores(const SdpaParams& p) const {
    UNROLL for (int which = kQueries; which <= kOutGradient; ++which) {
      if (exponent(static_cast<Which>(which)) == kUnfit) return false;
    }
    return unit(kQueries) * unit(kKeys) * abs(p.scale) <= power_of_two(9 - 2 * 15);
  }

  // What a half of 1 stands for.
  DEVICE float unit(Which which) const { return power_of_two(exponent(which) - kHalfExponent); }

  // Moves the exponents of pairs of BF16 values, and so makes them halves. What is too small
  // becomes 0.
  template <int kCount>
  DEVICE void narrow(Which which, Word4 (&octets)[kCount]) const {
    const uint32_t shift = (0x8000 - ((exponent(which) - 30) << 7)) * 0x10001U;
    UNROLL for (int i = 0; i < 4 * kCount; ++i) {
      const uint32_t pair = octets[i / 4][i % 4];
      const uint32_t signs = pair & 0x80008000;
      const uint32_t moved = pair - signs + shift;
      octets[i / 4][i % 4] = (moved & permute(moved, 0, 0xBB99) & 0x0FFF0FFF) * 8 + signs;
    }
  }

  // A block of kSdpaRangeThreads finds one tensor's byte. Halves hold exactly what is within 2^29
  // of the largest value. Smaller values may be dropped only if each is below 2^-12 of the largest
  // in its row, and of the largest in its column.
  static DEVICE uint8_t survey(const HeadMatrices& of, uint32_t first_head, uint32_t heads,
                               uint32_t batch, uint32_t rows, uint32_t size) {
    constexpr int kInFlight = 4;
    // A row has 8 or 16 lanes.
    const uint32_t lanes_log2 = size > 64 ? 4 : 3, width = 8 << lanes_log2;
    const uint32_t rows_at_once = kSdpaRangeThreads >> lanes_log2;
    const uint32_t element = 8 * thread_index() & (width - 1);
    float columns[8] = {};
    Least value, line;
    NO_UNROLL for (uint32_t head = first_head; head < first_head + heads; ++head) {
      NO_UNROLL for (uint32_t first = 0; first < rows; first += kInFlight * rows_at_once) {
        Word4 octets[kInFlight] = {};
        UNROLL for (int n = 0; n < kInFlight; ++n) {
          const uint32_t row = first + n * rows_at_once + (thread_index() >> lanes_log2);
          if (row >= rows || element >= size) continue;
          octets[n] = fetch4(of.elements.data + 2ULL * (of.at(row, head, batch) + element));
        }
        UNROLL for (const Word4 octet : octets) {
          float in_row = 0;
          UNROLL for (int i = 0; i < 8; ++i) {
            // Without its mantissa, a NaN counts as infinite.
            const float power = as_float(octet[i / 2] << (1 - i % 2) * 16 & 0x7F800000);
            value.add(power);
            in_row = max(in_row, power);
            columns[i] = max(columns[i], power);
          }
          in_row = reduce_lanes<Max, 8>(in_row);
          line.add(max(in_row, shuffle_xor(in_row, width / 16 & 8)));
        }
      }
    }

    static SHARED float parts[8 * kSdpaRangeThreads];
    UNROLL for (int i = 0; i < 8; ++i)
      parts[8 * thread_index() + i] = columns[i];
    sync_block();
    float top = 0;
    if (thread_index() < width) {
      for (uint32_t row = 0; row < rows_at_once; ++row)
        top = max(top, parts[row * width + thread_index()]);
    }
    line.add(top);
    top = reduce_block<Max>(top);
    const bool exact = value.of_block() >= top * power_of_two(-29);
    const bool harmless = line.of_block() >= top * power_of_two(-18);
    if (top == 0) return 127;
    // Beyond these, a product of units could leave FP32's range.
    const bool moderate = top >= power_of_two(-40) && top <= power_of_two(40);
    return moderate && (exact || harmless) ? as_word(top) >> 23 : kUnfit;
  }

 private:
  static constexpr int kHalfExponent = 127 + 15;
  static constexpr int kUnfit = 0;

  // Of the numbers that are not 0.
  struct Least {
    DEVICE void add(float x) { less_one = min(less_one, as_word(x) - 1); }
    DEVICE float of_block() const { return -reduce_block<Max>(-as_float(less_one + 1)); }

    uint32_t less_one = 0x7F800000 - 1;
  };

  // Worked out where it is used, so that the four take one register in between.
  DEVICE int exponent(Which which) const { return opaque(exponents_) >> 8 * which & 0xFF; }

  uint32_t exponents_ = kHalfExponent * 0x01010101U;  // of the largest values, with FP32's bias
};

}  // namespace oldflame::kernels
