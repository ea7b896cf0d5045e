// Functions built on the hardware's approximate instructions.
#pragma once

#include "primitives.cuh"

namespace oldflame::kernels {

inline constexpr float kLog2E = 1.44269504F;
inline constexpr float kMinusInfinity = -__builtin_inff();
// Where a running maximum starts. It is finite so that a masked score minus it is not NaN.
inline constexpr float kLowestScore = -3e38F;

DEVICE float exp(float x) { return exp2(x * kLog2E); }
DEVICE float sigmoid(float x) { return reciprocal(1 + exp(-x)); }

DEVICE float tanh(float x) {
  // Near zero the exponential form cancels, so the Taylor series takes over.
  const float s = x * x;
  const float series = fma(s, fma(s, fma(s, 62.F / 2835, -17.F / 315), 2.F / 15), -1.F / 3);
  return abs(x) < 0.3F ? fma(x * s, series, x) : fma(2, sigmoid(2 * x), -1);
}

// The normal distribution function, by Abramowitz and Stegun's formula 7.1.26; error below 1e-7.
DEVICE float normal_cdf(float x) {
  const float z = abs(x) * 0.70710678F;
  const float t = reciprocal(fma(0.3275911F, z, 1));
  const float series =
      fma(fma(fma(fma(1.061405429F, t, -1.453152027F), t, 1.421413741F), t, -0.284496736F), t,
          0.254829592F);
  const float tail = 0.5F * series * t * exp(-z * z);
  return x < 0 ? tail : 1 - tail;
}

// Into [-pi, pi], where the hardware's sine is accurate. Two terms of 2 pi keep large angles exact.
DEVICE float wrap_angle(float angle) {
  const float turns = round_to_even(angle * 0.159154943F);
  return fma(turns, 1.74845553e-7F, fma(turns, -6.28318548F, angle));
}

}  // namespace oldflame::kernels
