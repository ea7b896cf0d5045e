// The rarer functions of the elementwise engine. They work in FP64 for every type. Those that share
// a long calculation share a case, so that the kernel holds it once.
#include "bessel.cuh"
#include "each_element.cuh"

namespace oldflame::kernels::precise {

using enum Function;

inline constexpr double kRootOfHalf = 0.7071067811865476;
inline constexpr double kHalfRootOfPi = 0.886226925452758;
// Polynomials of a higher degree would outlast a display's watchdog, and give NaN.
inline constexpr double kHighestDegree = 65536;

DEVICE double hypot(double a, double b) {
  if (abs(a) == kInfinity<double> || abs(b) == kInfinity<double>) return kInfinity<double>;
  const double size = larger(abs(a), abs(b));
  const int shift = size > 1e150 ? 600 : size < 1e-150 ? -600 : 0;
  a *= two_to<double>(-shift);
  b *= two_to<double>(-shift);
  return sqrt(fma(a, a, b * b)) * two_to<double>(shift);
}

DEVICE double inverse_angle(Function f, double a, double b) {
  const double other_side = sqrt((1 - a) * (1 + a));
  return atan2(f == kAcos ? other_side : a, f == kAcos   ? a
                                            : f == kAsin ? other_side
                                            : f == kAtan ? 1
                                                         : b);
}

DEVICE double hyperbolic(Function f, double x) {
  // Halving the largest arguments keeps the last finite results.
  const bool large = abs(x) > 700;
  const double e = expm1(large ? abs(x) / 2 : abs(x));
  const double size = large        ? e / 2 * e
                      : f == kSinh ? (e + e / (e + 1)) / 2
                                   : (e + 1 + 1 / (e + 1)) / 2;
  return f == kSinh ? copy_sign(size, x) : size;
}

DEVICE double inverse_hyperbolic(Function f, double x) {
  const double size = abs(x);
  if (f == kAcosh && x < 1) return kNotANumber<double>;
  const bool large = f != kAtanh && size > 1e9;
  const double excess = large         ? size - 1
                        : f == kAtanh ? 2 * size / (1 - size)
                        : f == kAsinh ? size + x * x / (1 + sqrt(fma(x, x, 1.0)))
                                      : x - 1 + sqrt((x - 1) * (x + 1));
  return copy_sign(log1p(excess) * (f == kAtanh ? 0.5 : 1) + (large ? kLn2<double> : 0), x);
}

DEVICE double split_real(Function f, double x) {
  if (x == 0 || !is_finite(x)) return f == kMantissa ? x : 0;
  const int lift = abs(x) < 1e-300 ? 60 : 0;
  const auto bits = bit_cast<uint64_t>(x * two_to<double>(lift));
  const int64_t exponent = static_cast<int>(bits >> 52 & 0x7FF) - 1022;
  return f == kMantissa ? bit_cast<double>(bits - (exponent << 52))
                        : static_cast<int>(exponent) - lift;
}

// The x whose erf is y, by Newton's method. `tail` is 1 - |y|, which the caller may know better.
DEVICE double inverse_erf(double y, double tail) {
  if (!(tail > 0)) return tail == 0 ? copy_sign(kInfinity<double>, y) : kNotANumber<double>;
  const bool central = tail > 0.5;
  const double goal = log(tail);
  double x = central ? abs(y) * kHalfRootOfPi : sqrt(-goal);
  NO_UNROLL for (int i = 0; i < 5; ++i) {
    if (central) {
      x += (abs(y) - quick::small_erf(x)) * exp(x * x) * kHalfRootOfPi;
    } else {
      const double scaled = quick::erfcx(x);
      x += (log(scaled) - x * x - goal) * scaled * kHalfRootOfPi;
    }
  }
  return copy_sign(x, y);
}

DEVICE double scaled_tail(Function f, double x) {
  const double scaled = quick::erfcx(abs(x) * (f == kErfcx ? 1 : kRootOfHalf));
  const double factor = f == kErfcx ? 1 : -0.5, square = x * x;
  const double e = exp_of_sum(factor * square, factor * fma(x, x, -square));
  if (f == kErfcx) return x < 0 ? 2 * e - scaled : scaled;
  return x < 0 ? log(scaled / 2) - square / 2 : log1p(-scaled * e / 2);
}

// Those that need the sine of a, or of something near it.
DEVICE double oscillation(Function f, double a, double order) {
  const double x = f == kAiry ? -2 * a * sqrt(-a) / 3 : f == kBesselJ ? abs(a) : a;
  const SineAndCosine<double> turn(x);
  if (f == kTan) return turn.sine / turn.cosine;
  if (f == kSphericalBessel) return x == 0 ? 1 : abs(x) == kInfinity<double> ? 0 : turn.sine / x;
  if (x < 0) return kNotANumber<double>;
  Cylinder both;
  if (f == kAiry || !(x < 25)) {
    both = far_cylinder(f == kAiry ? 1.0 / 3 : order, x, turn);
    const double scale = rsqrt(kPi<double> * (f == kAiry ? 2 * sqrt(-a) : x));
    both = {both.j * scale, both.y * scale};
  } else {
    both = near_cylinder(order, x);
  }
  return f == kBesselY ? both.y : order == 1 && a < 0 ? -both.j : both.j;
}

// Those that grow or decay as exponentials.
DEVICE double modified_bessel(Function f, double a, double order, bool scaled) {
  const double x = f == kAiry ? 2 * a * sqrt(a) / 3 : f == kBesselI ? abs(a) : a;
  const double root = scaled ? 1 : exp(f == kBesselI ? x / 2 : -x / 2);
  if (f == kBesselI) {
    const double size = scaled_bessel_i(order, x) * root * root;
    return order == 1 ? copy_sign(size, a) : size;
  }
  const double k = scaled_bessel_k(f == kAiry ? 1.0 / 3 : order, x) * root * root;
  return f == kAiry ? k * sqrt(a / 3) / kPi<double> : k;
}

DEVICE double orthogonal_polynomial(Function f, Arguments<double> arguments) {
  const auto [a, degree, c, d, e] = arguments;
  if (!(degree > -1)) return 0;
  if (degree > kHighestDegree) return kNotANumber<double>;
  const double x = f == kChebyshev ? fma(c, a, 1 - c) : a;
  double before = 1;
  double value = f == kChebyshev  ? fma(d, x, e)
                 : f == kHermite  ? c * x
                 : f == kLaguerre ? 1 - x
                                  : x;
  NO_UNROLL for (double k = 1; k + 1 <= degree && value == value; ++k) {
    const double weight = f == kLaguerre ? 2 * k + 1 - x : (2 * k + 1) * x;
    const double next = f == kChebyshev ? 2 * x * value - before
                        : f == kHermite ? c * (x * value - k * before)
                                        : (weight * value - k * before) / (k + 1);
    before = value;
    value = next;
  }
  return degree < 1 ? 1 : value;
}

DEVICE double special_function(Function f, Arguments<double> x) {
  const auto [a, b, c, d, e] = x;
  const bool airy = f == kAiry;
  if (f == kBesselI || f == kBesselK || (airy && a > 1)) return modified_bessel(f, a, b, c != 0);
  if (airy && a > -7) return near_airy(a);
  switch (f) {
    case kAsin:
    case kAcos:
    case kAtan:
    case kAtan2: return inverse_angle(f, a, b);
    case kSinh:
    case kCosh: return hyperbolic(f, a);
    case kAsinh:
    case kAcosh:
    case kAtanh: return inverse_hyperbolic(f, a);
    case kSinc: return a == 0 ? 1 : of_half_turns(a).sine / (kPi<double> * a);
    case kHypot: return hypot(a, b);
    case kMantissa:
    case kExponent: return split_real(f, a);
    case kEntropy: return a == 0 ? 0 : a < 0 ? -kInfinity<double> : -a * log(a);
    case kErfcx:
    case kLogNormalCdf: return scaled_tail(f, a);
    case kErfinv:
    case kNormalQuantile: {
      const bool plain = f == kErfinv;
      return inverse_erf(plain ? a : 2 * a - 1, plain ? 1 - abs(a) : 2 * smaller(a, 1 - a)) *
             (plain ? 1 : 2 * kRootOfHalf);
    }
    case kLgamma: return lgamma(a);
    case kDigamma: return digamma(a);
    case kZeta: return c * zeta(a, b);
    case kLowerGamma:
    case kUpperGamma: return incomplete_gamma(a, b, f == kUpperGamma);
    case kChebyshev:
    case kHermite:
    case kLaguerre:
    case kLegendre: return orthogonal_polynomial(f, x);
    default: return oscillation(f, a, b);
  }
}

KERNEL(kElementThreads, 2) pointwise_special(PointwiseParams p, uint32_t first_block) {
  for_each_element<double, special_function>(p, first_block);
}

}  // namespace oldflame::kernels::precise
