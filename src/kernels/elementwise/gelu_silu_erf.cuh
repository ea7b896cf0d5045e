// erf, and the activations that must keep up with memory: GELU, SiLU, sigmoid, tanh and Mish. In
// FP32 they use the hardware's exponential and reciprocal, and are right to a few units in the last
// place, but flush results below 2^-126 to zero. The polynomials are Chebyshev fits.
#pragma once

#include "reals.cuh"

namespace oldflame::kernels::quick {

using precise::kIsDouble;
using precise::polynomial;

DEVICE float inverse(float x) { return reciprocal(x); }
DEVICE double inverse(double x) { return 1 / x; }

// exp(high + low), where low is a correction and high is finite.
DEVICE float exp(float high, float low = 0) {
  const float octaves = high * kLog2E;
  const float rest = fma(high, 1.92596303e-8F, fma(high, kLog2E, -octaves));
  return exp2(octaves) * (1 + fma(rest, precise::kLn2<float>, low));
}
DEVICE double exp(double high, double low = 0) { return precise::exp_of_sum(high, low); }

// NaN passes.
template <typename T>
DEVICE T at_most(T x, T limit) {
  return x > limit ? limit : x;
}

template <typename T>
DEVICE T sigmoid(T x) {
  const T small = exp(-at_most<T>(abs(x), 1000));
  return (x < 0 ? small : 1) * inverse(1 + small);
}

// The sigmoid of a gated activation. In FP32 it is the coarser one that the GEMV applies when the
// gate is fused into it, which takes a third of the instructions.
DEVICE float gate_sigmoid(float x) { return kernels::sigmoid(x); }
DEVICE double gate_sigmoid(double x) { return sigmoid(x); }

DEVICE float tanh(float x) {
  const float size = abs(x), z = x * x;
  const float series =
      polynomial(z, -0.333333303, 0.133329154, -0.0538739488, 0.021110959, -0.00626911972);
  const float large = fma(-2, reciprocal(1 + exp2(2 * kLog2E * size)), 1);
  return precise::copy_sign(size < 0.6F ? fma(size * z, series, size) : large, x);
}
DEVICE double tanh(double x) { return precise::tanh(x); }

// erfc(x) exp(x^2), for x from 0.
template <typename T>
DEVICE T erfcx(T x) {
  const T t = 3 * inverse(3 + x), u = 2 * t - 1;
  if constexpr (kIsDouble<T>) {
    return t * polynomial(u, 0.3580023023627799, 0.29446481772329447, 0.19674278570136725,
                          0.10348908730019453, 0.039842587095765526, 0.008942411541347221,
                          -0.0004041388757936664, -0.0010113539986468072, -0.00018276989641738932,
                          9.225927107779572e-05, 3.5853822251279296e-05, -1.0132682786548133e-05,
                          -5.823491992514211e-06, 1.5830066026471314e-06, 9.217159972005492e-07,
                          -3.329341506078094e-07, -1.3585628142274327e-07, 7.794578660145061e-08,
                          1.521823345741905e-08, -1.7056980515505438e-08, -2.3845837151650604e-10,
                          2.8963907655785435e-09, -3.598345759503592e-10, -2.700889541334419e-10,
                          6.034271894545842e-11);
  } else {
    return t * polynomial(u, 0.358002302, 0.294464743, 0.196742744, 0.103490595, 0.0398434194,
                          0.00893382216, -0.000408896223, -0.000991010881, -0.000171437873,
                          7.02600374e-05, 2.34684184e-05);
  }
}

// exp(-scale x^2), for a scale of 1 or a half.
template <typename T>
DEVICE T gaussian(T x, T scale) {
  x = at_most<T>(abs(x), 100);
  const T square = x * x;
  return exp(-scale * square, scale * fma(-x, x, square));
}

template <typename T>
DEVICE T erfc(T x) {
  const T tail = erfcx(abs(x)) * gaussian<T>(x, 1);
  return x < 0 ? 2 - tail : tail;
}

// For |x| up to 1.
template <typename T>
DEVICE T small_erf(T x) {
  if constexpr (kIsDouble<T>) {
    return x * polynomial(x * x, 1.1283791670955126, -0.37612638903183543, 0.11283791670945006,
                          -0.02686617064323777, 0.0052239776071164225, -0.0008548325975389692,
                          0.00012055294904839707, -1.492473690741966e-05, 1.6447424703317362e-06,
                          -1.6208483801871705e-07, 1.3720064546777686e-08, -7.795898827002142e-10);
  } else {
    return x * polynomial(x * x, 1.12837917, -0.376126267, 0.112835947, -0.026854212, 0.00518908742,
                          -0.000801686429, 7.87587506e-05);
  }
}

template <typename T>
DEVICE T erf(T x) {
  return abs(x) < 1 ? small_erf(x) : precise::copy_sign(1 - erfc(abs(x)), x);
}

template <typename T>
DEVICE T normal_cdf(T x) {
  const T tail = erfcx(abs(x) * T{0.7071067811865476}) * gaussian<T>(x, 0.5) / 2;
  return x < 0 ? tail : 1 - tail;
}

template <typename T>
DEVICE T gelu(T x) {
  return x * normal_cdf(x);
}
template <typename T>
DEVICE T gelu_slope(T x) {
  return fma(x * T{0.3989422804014327}, gaussian<T>(x, 0.5), normal_cdf(x));
}

// The tanh form is x sigmoid(x (linear + cubic x^2)).
inline constexpr double kGeluLinear = 1.5957691216057308;
inline constexpr double kGeluCubic = 0.044715 * kGeluLinear;

template <typename T>
DEVICE T gelu_tanh_logit(T x) {
  return x * polynomial(x * x, kGeluLinear, kGeluCubic);
}
template <typename T>
DEVICE T gelu_tanh(T x) {
  return x * sigmoid(gelu_tanh_logit(x));
}
template <typename T>
DEVICE T gelu_tanh_slope(T x) {
  const T gate = sigmoid(gelu_tanh_logit(x));
  return fma(gate * (1 - gate) * x, polynomial(x * x, kGeluLinear, 3 * kGeluCubic), gate);
}

template <typename T>
DEVICE T silu(T x) {
  return x * sigmoid(x);
}
template <typename T>
DEVICE T silu_slope(T x) {
  const T gate = sigmoid(x);
  return gate * fma(x, 1 - gate, T{1});
}

// tanh(softplus(x)), which is n / (n + 2) for n = exp(x) (exp(x) + 2).
template <typename T>
DEVICE T mish_gate(T x) {
  const T e = exp(-at_most<T>(-at_most<T>(x, 20), 1000));
  const T n = e * (e + 2);
  return x > 20 ? 1 : n * inverse(n + 2);
}

}  // namespace oldflame::kernels::quick
