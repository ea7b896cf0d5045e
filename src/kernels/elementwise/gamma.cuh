// The gamma function's family in FP64.
#pragma once

#include "gelu_silu_erf.cuh"
#include "trigonometry.cuh"

namespace oldflame::kernels::precise {

inline constexpr double kEulerGamma = 0.5772156649015329;
// The asymptotic series below are right to the last place from here on.
inline constexpr double kAsymptotic = 12;

// For x above 0, by Stirling's series.
DEVICE double positive_lgamma(double x) {
  if (x == 1 || x == 2) return 0;
  if (x == kInfinity<double>) return x;
  double product = 1;
  NO_UNROLL for (; x < kAsymptotic; ++x)
    product *= x;
  const double r = 1 / x;
  const double series = r * polynomial(r * r, 1.0 / 12, -1.0 / 360, 1.0 / 1260, -1.0 / 1680,
                                       1.0 / 1188, -691.0 / 360360);
  return fma(x - 0.5, log(x) - 1, 0.4189385332046727 + series - log(product));
}

DEVICE double lgamma(double x) {
  if (x <= 0 && x == floor(x)) return kInfinity<double>;
  const double value = positive_lgamma(x < 0 ? 1 - x : x);
  return x < 0 ? -log(abs(of_half_turns(x).sine) / kPi<double>) - value : value;
}

DEVICE double digamma(double x) {
  if (x == 0) return copy_sign(kInfinity<double>, -x);
  double sum = 0;
  if (x < 0) {
    if (x == floor(x)) return kNotANumber<double>;
    const SineAndCosine<double> turn = of_half_turns(x);
    sum = -kPi<double> * turn.cosine / turn.sine;
    x = 1 - x;
  }
  NO_UNROLL for (; x < kAsymptotic; ++x)
    sum -= 1 / x;
  const double r = 1 / x;
  const double series = polynomial(r * r, 1.0 / 12, -1.0 / 120, 1.0 / 252, -1.0 / 240, 1.0 / 132,
                                   -691.0 / 32760, 1.0 / 12);
  return sum + (log(x) - r * fma(r, series, 0.5));
}

// For q above 0: some terms, and the rest by Euler and Maclaurin's formula.
DEVICE double positive_zeta(double s, double q) {
  double sum = 0, term = 0;
  NO_UNROLL for (int k = 0; k <= 16; ++k) {
    sum += term;
    term = pow(q + k, -s);
  }
  if (term == 0) return sum;
  q += 16;
  const double r = 1 / q;
  double tail = 0;
  const auto add = [&](int n, double bernoulli)
                       INLINED { tail = fma(tail, (s + n - 1) * (s + n) * r * r, bernoulli); };
  add(12, -691.0 / 1307674368000);
  add(10, 1.0 / 47900160);
  add(8, -1.0 / 1209600);
  add(6, 1.0 / 30240);
  add(4, -1.0 / 720);
  add(2, 1.0 / 12);
  return sum + term * (q / (s - 1) + 0.5 + s * r * tail);
}

DEVICE double zeta(double s, double q) {
  if (s == 1) return kInfinity<double>;
  if (s < 1) return kNotANumber<double>;
  if (q <= 0 && q == floor(q)) return kInfinity<double>;
  if (q < 0 && s != floor(s)) return kNotANumber<double>;
  // The terms below 0 are the difference of two other sums.
  const bool odd = s / 2 != floor(s / 2);
  double sum = 0;
  NO_UNROLL for (int part = q < 0 ? 2 : 0; part >= 0; --part) {
    const double start = part == 2 || q > 0 ? q : q - floor(q);
    const double value = positive_zeta(s, part > 0 ? 1 - start : start);
    sum += part == (odd ? 1 : 2) ? -value : value;
  }
  return sum;
}

// The smaller of the two regularised incomplete gamma functions, or nearly.
struct GammaTail {
  double value;
  bool upper;
};

// Temme's expansion, for an a so large that the sums below would take too long.
DEVICE GammaTail large_gamma_tail(double a, double x) {
  const double mu = (x - a) / a;
  const double eta = copy_sign(sqrt(2 * abs(mu - log1p(mu))), mu);
  const double first = abs(eta) < 0.01 ? polynomial(eta, -1.0 / 3, 1.0 / 12, -2.0 / 135, 1.0 / 864)
                                       : 1 / mu - 1 / eta;
  const double second = abs(eta) < 1 ? polynomial(eta, -1.0 / 540, -1.0 / 288, 1.0 / 378) : 0;
  const double z = abs(eta) * sqrt(a / 2);
  const double rest = (mu < 0 ? -1 : 1) * (first + second / a) / sqrt(2 * kPi<double> * a);
  return {exp(-z * z) * (quick::erfcx(z) / 2 + rest), mu >= 0};
}

// For finite a and x above 0: a series below the peak, and a continued fraction above it.
DEVICE GammaTail gamma_tail(double a, double x) {
  if (a > 1e4) return large_gamma_tail(a, x);
  const double scale = exp(a * log(x) - x - positive_lgamma(a));
  if (x < a + 1) {
    double sum = 1, term = 1;
    NO_UNROLL for (double n = a + 1; term > sum * 1e-17; ++n) {
      term *= x / n;
      sum += term;
    }
    return {scale * sum / a, false};
  }
  double fraction = 0;
  NO_UNROLL for (double n = 100 + floor(2 * sqrt(a)); n > 0; --n) {
    fraction = n * (a - n) / (x + 2 * n + 1 - a + fraction);
  }
  return {scale / (x + 1 - a + fraction), true};
}

DEVICE double incomplete_gamma(double a, double x, bool upper) {
  if (!(a >= 0 && x >= 0) || (a == x && (a == 0 || !is_finite(a)))) return kNotANumber<double>;
  const bool inside = a > 0 && x > 0 && is_finite(a) && is_finite(x);
  const GammaTail tail = inside ? gamma_tail(a, x) : GammaTail{0, x > a};
  return tail.upper == upper ? tail.value : 1 - tail.value;
}

}  // namespace oldflame::kernels::precise
