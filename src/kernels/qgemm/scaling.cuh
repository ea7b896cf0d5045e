// The powers of two that keep each kind of arithmetic in range. All of them are exact.
#pragma once

#include "../common/primitives.cuh"
#include "qgemm.hpp"

namespace oldflame::kernels {

// GEMV on denormal codes lifts the activations by this much, so that products are normal numbers.
// That serves magnitudes from 2^-41, with less precision below, up to 2^63.
inline constexpr int kActivationLiftLog2 = 64;

// An integer sum that starts here, and stays within 2^22 of it, reads as a float with no
// conversion.
inline constexpr int32_t kSumOrigin = 0x4B400000;
inline constexpr float kSumOriginValue = 12582912.F;

// Half-precision inputs are scaled, row by row and column by column, to just under 2^limit. Half2
// adds 32 products in FP16, and 2^(-2 + 12 + 5) is in range; tensor cores add in FP32. Quantised
// weights stay small because their codes are read as denormals.
constexpr int row_limit_log2(Arithmetic arithmetic, DType type) {
  return arithmetic == Arithmetic::kHalf2 || is_quantised(type) ? -2 : 14;
}
constexpr int column_limit_log2(Arithmetic arithmetic) {
  return arithmetic == Arithmetic::kHalf2 ? 12 : 14;
}

// Brings `greatest` into [2^(limit - 1), 2^limit). Both the scale and its inverse are normal.
DEVICE float range_scale(float greatest, int limit_log2) {
  const int exponent =
      min(max(static_cast<int>(as_word(greatest) >> 23), 32), min(252 + limit_log2, 254));
  return as_float((253 + limit_log2 - exponent) << 23);
}
DEVICE float inverse_of_scale(float scale) { return as_float((254 << 23) - as_word(scale)); }

// A row's range is kept as the exponent of a bound on its magnitudes, in a byte.
DEVICE float scale_of_row(Address ranges, uint32_t row, Arithmetic arithmetic, DType type) {
  return range_scale(as_float(fetch_byte(ranges + row) << 23), row_limit_log2(arithmetic, type));
}

}  // namespace oldflame::kernels
