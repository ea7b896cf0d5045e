// Bessel functions of orders 0 and 1, and Airy's, in FP64. They sum series, and so need no tables.
#pragma once

#include "gamma.cuh"

namespace oldflame::kernels::precise {

// The sums of Hankel's expansions for large x, up to their least term.
struct Hankel {
  DEVICE Hankel(double order, double x) {
    double term = 1;
    NO_UNROLL for (int k = 1; k < 2 * x && abs(term) > 1e-17; ++k) {
      const double odd = 2 * k - 1;
      term *= (4 * order * order - odd * odd) / (8 * k * x);
      alternating += k & 1 ? -term : term;
      p += k & 1 ? 0 : k & 2 ? -term : term;
      q += k & 1 ? k & 2 ? -term : term : 0;
    }
  }

  double alternating = 1, p = 1, q = 0;
};

// I(x) exp(-x), for x from 0.
DEVICE double scaled_bessel_i(double order, double x) {
  if (x > 20) return Hankel(order, x).alternating / sqrt(2 * kPi<double> * x);
  double term = order == 0 ? 1 : x / 2, sum = term;
  NO_UNROLL for (double k = 1; term > sum * 1e-17; ++k) {
    term *= x * x / (4 * k * (k + order));
    sum += term;
  }
  return sum * exp(-x);
}

// K(x) exp(x), as the trapezoidal integral of exp(x - x cosh t) cosh(order t).
DEVICE double scaled_bessel_k(double order, double x) {
  if (!(x > 0)) return x == 0 ? kInfinity<double> : kNotANumber<double>;
  if (x < 1e-17) return order == 0 ? kLn2<double> - log(x) - kEulerGamma : 1 / x;
  if (x == kInfinity<double>) return 0;
  const double step = 0.5 / sqrt(x + 6);
  double sum = 0.5, term = 1;
  NO_UNROLL for (double k = 1; term > sum * 1e-17; ++k) {
    const double e = expm1(k * step), growth = exp(order * k * step);
    term = exp(-x * e * e / (2 * e + 2)) * (growth + 1 / growth) / 2;
    sum += term;
  }
  return sum * step;
}

// J and Y of one order, for x from 0.
struct Cylinder {
  double j, y;
};

// By Miller's downward recurrence, and Neumann's series for Y.
DEVICE Cylinder near_cylinder(double order, double x) {
  if (x == 0) return {1 - order, -kInfinity<double>};
  double even = 1, odd = x / 2, norm = 0, sum0 = 0, sum1 = 0;
  if (x > 1e-9) {
    odd = 0;
    NO_UNROLL for (int k = static_cast<int>(0.8 * x) + 11; k > 0; --k) {
      const double lower = 4 * k / x * even - odd, weight = (k & 1 ? -1.0 : 1.0) / k;
      norm += 2 * even;
      sum0 += weight * even;
      sum1 += weight * (lower - odd);
      odd = lower;
      even = (4 * k - 2) / x * odd - even;
    }
  }
  norm += even;
  const double logarithm = log(x) - kLn2<double> + kEulerGamma;
  const double y = order == 0 ? logarithm * even - 2 * sum0 : logarithm * odd - even / x + sum1;
  return {(order == 0 ? even : odd) / norm, y / norm * (2 / kPi<double>)};
}

// The two expansions for large x, each times the root of pi x. Order 1 is a quarter turn behind.
DEVICE Cylinder far_cylinder(double order, double x, SineAndCosine<double> turn) {
  const Hankel sums(order, x);
  const double plus = turn.sine + turn.cosine, minus = turn.sine - turn.cosine;
  const double c = order == 1 ? minus : plus, s = order == 1 ? -plus : minus;
  return {sums.p * c - sums.q * s, sums.p * s + sums.q * c};
}

// For x from -7 to 1. The absolute error grows to 1e-11 at -7.
DEVICE double near_airy(double x) {
  double first = 0.3550280538878172, second = -0.2588194037928068 * x, sum = first + second;
  NO_UNROLL for (double n = 3; abs(first) > 1e-18; n += 3) {
    first *= x * x * x / (n * (n - 1));
    second *= x * x * x / (n * (n + 1));
    sum += first + second;
  }
  return sum;
}

}  // namespace oldflame::kernels::precise
