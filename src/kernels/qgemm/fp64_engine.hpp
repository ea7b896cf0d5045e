// The activations of the quantised GEMM's FP64 engine, which fp64_engine.cuh explains.
#pragma once

#include "formats/packed.hpp"

namespace oldflame::kernels {

// No code is further from this than 0 is.
constexpr int middle_code(const Quantisation& weights) {
  return weights.has_minimum ? 1 << (weights.bits - 1) : weights.zero;
}

// A field holds any sum, under one scale, of codes less the middle one times signed bytes. A
// double's 52 bits of fraction hold three of 16 or 17 bits, or else two, at bits 0 and 32.
constexpr int field_bits(const Quantisation& weights) {
  const int most = middle_code(weights) * (weights.scales == 1 ? kGroupSize : kGroupSize / 2) * 127;
  return most < 1 << 15 ? 16 : most < 1 << 16 ? 17 : 20;
}
constexpr int fields_in_double(const Quantisation& weights) { return 52 / field_bits(weights); }
constexpr int field_position(int bits, int field) { return field * (bits == 20 ? 32 : bits); }

// One group of four columns. The first kFields are packed into doubles, and the others are floats.
template <int kFields>
struct alignas(16) Quartet {
  static constexpr int kSingles = 4 - kFields;

  // Whole numbers of steps, each undoing the shift of the code that it will meet.
  double doubles[kGroupSize];
  float singles[kSingles][kGroupSize];
  float steps[4];
  // For each scale of the weights: the sums of the activations, which a minimum multiplies, and
  // where the sums of products start, so as to take off the middle code.
  float totals[2][4];
  double double_starts[2];
  float single_starts[kSingles][2];
};

// Codes and fields are read where they lie, as denormal numbers. These are the powers of two that a
// sum of singles, and any sum times its step, are left multiplied by.
inline constexpr int kSingleScaleLog2 = -49;
inline constexpr int kStepScaleLog2 = -74;

// Of the code for depth `k`: three of a quad's bytes are masked, and the last is shifted down.
constexpr int quad_shift(int k) { return k % 4 == 3 ? 0 : k % 4 * 8; }

}  // namespace oldflame::kernels
