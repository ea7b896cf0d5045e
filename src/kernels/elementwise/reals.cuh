// Rounding, remainders and powers of float and double.
#pragma once

#include "../common/precise.cuh"

namespace oldflame::kernels::precise {

template <typename T>
inline constexpr T kPi = 3.141592653589793;

// first + x (second + x (...))
template <typename T, typename... Rest>
DEVICE T polynomial(T x, double first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return static_cast<T>(first);
  } else {
    return fma(polynomial(x, rest...), x, static_cast<T>(first));
  }
}

template <typename T>
DEVICE T floor(T x) {
  return __builtin_elementwise_floor(x);
}
template <typename T>
DEVICE T trunc(T x) {
  return __builtin_elementwise_trunc(x);
}
template <typename T>
DEVICE T copy_sign(T size, T sign) {
  return __builtin_elementwise_copysign(size, sign);
}
template <typename T>
DEVICE bool has_sign(T x) {
  return bit_cast<Either<kIsDouble<T>, int64_t, int32_t>>(x) < 0;
}
template <typename T>
DEVICE bool is_finite(T x) {
  return abs(x) < kInfinity<T>;
}

// Exact. Each pass takes up to 20 bits off the quotient.
template <typename T>
DEVICE T fmod(T a, T b) {
  if (!(is_finite(a) && abs(b) > 0)) return kNotANumber<T>;
  T rest = abs(a);
  NO_UNROLL while (rest >= abs(b)) {
    T step = abs(b);
    NO_UNROLL while (step * T{0x1p20} < rest)
      step *= T{0x1p20};
    rest = fma(-trunc(rest / step), step, rest);
    if (rest < 0) rest += step;
  }
  return copy_sign(rest, a);
}

// log(x) as the sum of two numbers, for a finite x above 0.
template <typename T>
struct WideLogarithm {
  DEVICE explicit WideLogarithm(T x) {
    const T exponent = Logarithm<T>(x).exponent;
    const auto whole = static_cast<int>(exponent);
    const T f = x * two_to<T>(-(whole >> 1)) * two_to<T>((whole >> 1) - whole) - 1;
    const T sum = 2 + f;
    const T s = f / sum;
    const T s_rest = fma(-s, f - (sum - 2), fma(-s, sum, f)) * (1 - s) / 2;
    const T z = s * s;
    // The first part of log 2 is short. Its product is exact, so fusing it changes nothing below.
    const T octaves = exponent * T(kIsDouble<T> ? 0x1.62e42feep-1 : 0x1.62e4p-1);
    const T octaves_rest = exponent * T(kIsDouble<T> ? 1.9082149292705877e-10 : 1.428606820309e-6);
    const T head = octaves + 2 * s;
    const T tail = fma(s * z, log_series<T, 3>(z), 2 * s_rest * (1 + z)) + octaves_rest +
                   (octaves - head + 2 * s);
    high = head + tail;
    low = tail - (high - head);
  }

  T high, low;
};

// exp(high + low), where low is a correction.
template <typename T>
DEVICE T exp_of_sum(T high, T low) {
  Exponential<T> e(high);
  if (abs(high) < 1000) e.rest += fma(e.rest, low, low);
  return e.value();
}

template <typename T>
DEVICE T pow(T x, T y) {
  if (y == 0 || x == 1 || (x == -1 && abs(y) == kInfinity<T>)) return 1;
  const bool whole = y == floor(y);
  if (x != x || y != y || (x < 0 && is_finite(x) && !whole)) return kNotANumber<T>;
  T size = (abs(x) > 1) == (y > 0) ? kInfinity<T> : 0;
  if (x != 0 && is_finite(x) && is_finite(y)) {
    const WideLogarithm<T> logarithm(abs(x));
    const T product = y * logarithm.high;
    size = exp_of_sum(product, fma(y, logarithm.low, fma(y, logarithm.high, -product)));
    // Callers convert such powers to integers, so they must not fall just short.
    if (whole && y > 0 && x == floor(x)) size = round_to_even(size);
  }
  return whole && y / 2 != floor(y / 2) ? copy_sign(size, x) : size;
}

template <typename T>
DEVICE T exp2(T x) {
  const T whole = abs(x) < 2000 ? round_to_even(x) : 0;
  Exponential<T> e((x - whole) * kLn2<T>);
  constexpr int kLimit = kIsDouble<T> ? 1100 : 160;
  e.exponent = max(min(e.exponent + static_cast<int>(whole), kLimit), -kLimit);
  return e.value();
}

// `per_octave` is the logarithm of 2 in the wanted base, `rest` what rounding it to T leaves out,
// and `per_e` that of e. Whole powers of 2 and 10 come out whole.
template <typename T>
DEVICE T log_in_base(T x, T per_octave, T rest, T per_e) {
  if (!(x > 0 && x < kInfinity<T>)) return x == 0 ? -kInfinity<T> : x < 0 ? kNotANumber<T> : x;
  const Logarithm<T> parts(x);
  return fma(parts.exponent, per_octave, fma(parts.exponent, rest, parts.rest * per_e));
}

}  // namespace oldflame::kernels::precise
