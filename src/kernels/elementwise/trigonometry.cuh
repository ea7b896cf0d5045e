// Trigonometric functions, right for angles of any size.
#pragma once

#include "reals.cuh"

namespace oldflame::kernels::precise {

// angle = rest + quarters * pi / 2, where |rest| <= pi / 4 and only two bits of quarters count.
template <typename T>
struct Angle {
  T rest;
  uint32_t quarters;
};

template <typename... Words>
DEVICE uint64_t pick_word(int index, Words... words) {
  uint64_t chosen = 0;
  ((chosen = index-- == 0 ? words : chosen), ...);
  return chosen;
}

// Word 1 starts at the binary point.
DEVICE uint64_t word_of_two_over_pi(int index) {
  return pick_word(index - 1, 0xA2F9836E4E441529, 0xFC2757D1F534DDC0, 0xDB6295993C439041,
                   0xFE5163ABDEBBC561, 0xB7246E3A424DD2E0, 0x06492EEA09D1921C, 0xFE1DEB1CB129A73E,
                   0xE88235F52EBB4484, 0xE99C7026B45F7E41, 0x3991D639835339F4, 0x9C845F8BBDF9283B,
                   0x1FF897FFDE05980F, 0xEF2F118B5A0A6D1F, 0x6D367ECF27CB09B7, 0x4F463F669E5FEA2D,
                   0x7527BAC7EBE5F17B, 0x3D0739F78A5292EA, 0x6BFB5FB11F8D5D08);
}

// Payne and Hanek's method: the mantissa times those 128 bits of 2 / pi that give neither whole
// turns nor nothing. For a finite angle above 1.
DEVICE Angle<double> reduce_large_angle(double angle) {
  const auto bits = bit_cast<uint64_t>(angle);
  const uint64_t mantissa = (bits & 0xFFFFFFFFFFFFF) | uint64_t{1} << 52;
  const int first_bit = static_cast<int>(bits >> 52) - 1075 + 62;
  uint64_t high = 0, middle = 0, low = 0;
  NO_UNROLL for (int i = 0; i < 3; ++i) {
    high = middle;
    middle = low;
    low = word_of_two_over_pi(first_bit / 64 + i);
  }
  const int shift = first_bit % 64;
  high = high << shift | middle >> 1 >> (63 - shift);
  middle = middle << shift | low >> 1 >> (63 - shift);
  const uint64_t turns = mantissa * high + __nvvm_mulhi_ull(mantissa, middle);
  return {static_cast<double>(static_cast<int64_t>(turns << 2)) * (kPi<double> * 0x1p-65),
          static_cast<uint32_t>((turns + (uint64_t{1} << 61)) >> 62)};
}

template <typename T>
DEVICE Angle<T> reduce_angle(T angle) {
  if (!is_finite(angle)) return {kNotANumber<T>, 0};
  if (abs(angle) > (kIsDouble<T> ? T{1e9} : T{1e5})) {
    const Angle<double> size = reduce_large_angle(abs(angle));
    const auto rest = static_cast<T>(size.rest);
    return angle < 0 ? Angle<T>{-rest, -size.quarters} : Angle<T>{rest, size.quarters};
  }
  // With pi / 2 as the sum of three numbers.
  const T n = round_to_even(angle * (2 / kPi<T>));
  T rest = fma(-n, kPi<T> / 2, angle);
  rest = fma(-n, T(kIsDouble<T> ? 0x1.1a62633145c07p-54 : -0x1.777a5cp-25), rest);
  rest = fma(-n, T(kIsDouble<T> ? -0x1.f1976b7ed8fbcp-110 : -0x1.ee59dap-50), rest);
  return {n == 0 ? angle : rest, static_cast<uint32_t>(static_cast<int>(n))};
}

// 1/n! - z/(n + 2)! + ...
template <typename T, int kN, uint64_t kFactorial>
DEVICE T sine_series(T z) {
  constexpr T kTerm = 1.0 / kFactorial;
  if constexpr (kN >= (kIsDouble<T> ? 16 : 9)) {
    return kTerm;
  } else {
    return fma(sine_series<T, kN + 2, (kN + 1) * (kN + 2) * kFactorial>(z), -z, kTerm);
  }
}

template <typename T>
struct SineAndCosine {
  DEVICE explicit SineAndCosine(Angle<T> angle) {
    const T r = angle.rest, z = r * r;
    const T s = r == 0 ? r : fma(-r * z, sine_series<T, 3, 6>(z), r);
    const T c = fma(-z, sine_series<T, 2, 2>(z), T{1});
    sine = angle.quarters & 1 ? c : s;
    cosine = angle.quarters & 1 ? -s : c;
    if (angle.quarters & 2) {
      sine = -sine;
      cosine = -cosine;
    }
  }
  DEVICE explicit SineAndCosine(T angle) : SineAndCosine(reduce_angle(angle)) {}

  T sine, cosine;
};

// Of pi x, with exact zeros.
DEVICE SineAndCosine<double> of_half_turns(double x) {
  x -= 2 * trunc(x / 2);
  const double n = x == x ? round_to_even(2 * x) : 0;
  return SineAndCosine(
      Angle<double>{(x - n / 2) * kPi<double>, static_cast<uint32_t>(static_cast<int>(n))});
}

DEVICE double atan2(double y, double x) {
  if (x != x || y != y) return x + y;
  const bool steep = abs(y) > abs(x);
  double t = (steep ? abs(x) : abs(y)) / (steep ? abs(y) : abs(x));
  if (t != t) t = y == 0 ? 0 : 1;
  const bool upper = t > 0.41421356237309503;
  if (upper) t = (t - 1) / (t + 1);
  // A Chebyshev fit for t up to tan(pi / 8).
  const double series = polynomial(
      t * t, -0.3333333333333333, 0.19999999999995513, -0.1428571428466518, 0.11111111015146714,
      -0.0909090457366906, 0.07692183087342026, -0.06664509989818045, 0.058581362519061465,
      -0.05085383488842831, 0.03922974453661223, -0.019174543572021332);
  double angle = fma(t * t * t, series, t) + (upper ? kPi<double> / 4 : 0);
  if (steep) angle = kPi<double> / 2 - angle;
  return copy_sign(has_sign(x) ? kPi<double> - angle : angle, y);
}

}  // namespace oldflame::kernels::precise
