// Single- and double-precision instructions. They round as the "rounding" operation last said.
#include <limits>
#include <numbers>

#include "emulator/execute/float_mode.hpp"
#include "emulator/lanes/lanewise.hpp"

namespace oldflame::emulator::OLDFLAME_BUILD {
namespace {

constexpr uint32_t kSign = 0x80000000;
constexpr uint32_t kExponent = 0x7F800000;

// A fused multiply-add by way of doubles, in which the product is exact and no float is denormal.
// Rounding the sum to odd keeps the final rounding from being a second one.
Floats fma_through_doubles(Floats a, Floats b, Floats c) {
  using Doubles [[gnu::vector_size(sizeof(Floats))]] = double;
  using Bits [[gnu::vector_size(sizeof(Floats))]] = uint64_t;
  const auto odd_sum = [](Doubles product, Doubles addend) {
    const Doubles sum = product + addend;
    const Doubles part = sum - product;
    const Doubles error = (product - (sum - part)) + (addend - part);
    const Bits inexact = as<Bits>((error < 0) | (error > 0)) >> 63U;
    const Bits overshot = (as<Bits>(sum) ^ as<Bits>(error)) >> 63U & inexact;
    return as<Doubles>((as<Bits>(sum) - overshot) | inexact);
  };
#ifdef __AVX2__
  const auto low = [](Floats x) { return _mm256_cvtps_pd(_mm256_castps256_ps128(x)); };
  const auto high = [](Floats x) { return _mm256_cvtps_pd(_mm256_extractf128_ps(x, 1)); };
  return _mm256_set_m128(_mm256_cvtpd_ps(odd_sum(high(a) * high(b), high(c))),
                         _mm256_cvtpd_ps(odd_sum(low(a) * low(b), low(c))));
#else
  const auto low = [](Floats x) { return _mm_cvtps_pd(x); };
  const auto high = [](Floats x) { return _mm_cvtps_pd(_mm_movehl_ps(x, x)); };
  return _mm_movelh_ps(_mm_cvtpd_ps(odd_sum(low(a) * low(b), low(c))),
                       _mm_cvtpd_ps(odd_sum(high(a) * high(b), high(c))));
#endif
}

template <bool AvoidDenormals>
Floats fma_lanes(Floats a, Floats b, Floats c) {
#ifdef __AVX2__
  const auto denormal = [](Floats x) { return (as<Words>(x) & ~kSign) - 1 < 0x7FFFFFU; };
  if (!AvoidDenormals || sign_bits(denormal(a) | denormal(b)) == 0) return _mm256_fmadd_ps(a, b, c);
#endif
  return fma_through_doubles(a, b, c);
}

template <bool AvoidDenormals>
void fused_multiply_add(Step step) {
  const std::array<const uint32_t*, 3> in = {step.slot(1), step.slot(2), step.slot(3)};
  uint32_t* out = step.result(0);
  for (int lane = 0; lane < kLanes; lane += kWidth) {
    store(out + lane,
          with_card_nan(fma_lanes<AvoidDenormals>(
              load<Floats>(in[0] + lane), load<Floats>(in[1] + lane), load<Floats>(in[2] + lane))));
  }
}

void set_rounding(Step step) {
  _mm_setcsr(control_word(static_cast<Rounding>(step.at->immediate)));
}

// A NaN loses against a number, and -0 is below +0.
template <typename T, typename Bits, bool Maximum>
T extreme(T a, T b) {
  const T tie = as<T>(Maximum ? as<Bits>(a) & as<Bits>(b) : as<Bits>(a) | as<Bits>(b));
  const T ordered = (Maximum ? a > b : a < b) ? a : b;
  const T numeric = __builtin_isnan(b) ? a : ordered;
  return a == b ? tie : numeric;
}

// Truncation stays within the unit in the last place that the manual allows .approx results, yet
// differs from the correctly rounded result half of the time.
float roughly(double exact) {
  const auto nearest = static_cast<float>(exact);
  const auto bits = as<uint32_t>(nearest);
  const uint32_t step = (bits & kExponent) == kExponent ? 0 : 1;
  return as<float>(__builtin_fabs(nearest) > __builtin_fabs(exact) ? bits - step : bits);
}

// The manual bounds only the absolute error, so small results may have a large relative one.
float in_fixed_point(double exact, double unit) {
  return static_cast<float>(__builtin_rint(exact / unit) * unit);
}

// The argument is scaled to turns in single precision, which costs large ones their accuracy.
double reduced_angle(float radians) {
  const double turns = radians * (std::numbers::inv_pi_v<float> / 2);
  return (turns - __builtin_rint(turns)) * 2 * std::numbers::pi;
}

float power_of_two(float x) {
  constexpr float kRounder = 0x1.8p23F;
  const float above = x < -160.0F ? -160.0F : x;
  const float clamped = above > 130.0F ? 130.0F : above;
  const float shifted = clamped + kRounder;
  const float t = (clamped - (shifted - kRounder)) * std::numbers::ln2_v<float>;
  const float tail = 1.0F / 24 + t * (1.0F / 120 + t * (1.0F / 720 + t * (1.0F / 5040)));
  const float series = 1 + t * (1 + t * (0.5F + t * (1.0F / 6 + t * tail)));
  // Two factors reach the denormals and infinity. Certain underflow skips the slow denormals.
  const auto whole = static_cast<int32_t>(as<uint32_t>(shifted) - as<uint32_t>(kRounder));
  const auto scale = [](int32_t n) { return as<float>(static_cast<uint32_t>(n + 127) << 23U); };
  return series * scale(whole >> 1) * (x < -151.0F ? 0.0F : scale(whole - (whole >> 1)));
}

// Truncates and saturates.
template <typename To, typename From>
To to_integer(From value) {
  constexpr To kLowest = std::numeric_limits<To>::min();
  constexpr To kHighest = std::numeric_limits<To>::max();
  constexpr To kForNan = sizeof(To) == 4 && sizeof(From) == 4 ? 0 : To{1} << (sizeof(To) * 8 - 1);
  constexpr From kEnd = From{2} * static_cast<From>((kHighest >> 1) + 1);
  const From above = value > static_cast<From>(kLowest) ? value : static_cast<From>(kLowest);
  const auto inside = static_cast<To>(above < kEnd ? above : From{0});
  const To saturated = value >= kEnd ? kHighest : inside;
  return __builtin_isnan(value) ? kForNan : saturated;
}

template <typename To, typename From>
constexpr Operation conversion(const char* name) {
  return lanewise(name, [](From a) {
    if constexpr (std::is_integral_v<To>) {
      return to_integer<To>(a);
    } else {
      return static_cast<To>(a);
    }
  });
}

template <typename T>
T saturate(T a) {
  const T above = a > 0 ? a : 0;
  return above < 1 ? above : 1;
}

constexpr auto kOperations = std::to_array<Operation>({
    effect<set_rounding, 0>("rounding", 0),
    lanewise("ftz.f32", [](uint32_t a) { return (a & kExponent) == 0 ? a & kSign : a; }),
    lanewise("sat.f32", [](float a) { return saturate(a); }),
    lanewise("sat.f64", [](double a) { return saturate(a); }),

    lanewise("add.f32", [](float a, float b) { return a + b; }),
    lanewise("sub.f32", [](float a, float b) { return a - b; }),
    lanewise("mul.f32", [](float a, float b) { return a * b; }),
    lanewise("div.f32", [](float a, float b) { return a / b; }),
    pure<fused_multiply_add<false>, 1>("fma.f32", 3),
    pure<fused_multiply_add<true>, 1>("fma.widening", 3),
    lanewise("rcp.f32", [](float a) { return 1 / a; }),
    lanewise("sqrt.f32", [](float a) { return __builtin_sqrtf(a); }),
    lanewise("min.f32", [](float a, float b) { return extreme<float, uint32_t, false>(a, b); }),
    lanewise("max.f32", [](float a, float b) { return extreme<float, uint32_t, true>(a, b); }),
    lanewise("abs.f32", [](uint32_t a) { return a & ~kSign; }),
    lanewise("neg.f32", [](uint32_t a) { return a ^ kSign; }),
    lanewise("copysign.f32", [](uint32_t a, uint32_t b) { return (a & kSign) | (b & ~kSign); }),

    lanewise("rcp.approx.f32", [](float a) { return roughly(1.0 / a); }),
    lanewise("sqrt.approx.f32", [](float a) { return roughly(__builtin_sqrt(a)); }),
    lanewise("rsqrt.approx.f32", [](float a) { return roughly(1 / __builtin_sqrt(a)); }),
    lanewise("div.full.f32", [](float a, float b) { return roughly(double{a} / b); }),
    lanewise("div.approx.f32",
             [](float a, float b) {
               const float reciprocal = 1 / b;
               return a * (__builtin_fabsf(b) > 0x1p126F ? reciprocal * 0 : reciprocal);
             }),
    lanewise("ex2.approx.f32", [](float a) { return power_of_two(a); }),
    lanewise("lg2.approx.f32", [](float a) { return in_fixed_point(__builtin_log2(a), 0x1p-22); }),
    lanewise("sin.approx.f32",
             [](float a) { return in_fixed_point(__builtin_sin(reduced_angle(a)), 0x1p-21); }),
    lanewise("cos.approx.f32",
             [](float a) { return in_fixed_point(__builtin_cos(reduced_angle(a)), 0x1p-21); }),

    lanewise("add.f64", [](double a, double b) { return a + b; }),
    lanewise("sub.f64", [](double a, double b) { return a - b; }),
    lanewise("mul.f64", [](double a, double b) { return a * b; }),
    lanewise("div.f64", [](double a, double b) { return a / b; }),
    lanewise("fma.f64", [](double a, double b, double c) { return __builtin_fma(a, b, c); }),
    lanewise("rcp.f64", [](double a) { return 1 / a; }),
    lanewise("sqrt.f64", [](double a) { return __builtin_sqrt(a); }),
    lanewise("rsqrt.approx.f64", [](double a) { return 1 / __builtin_sqrt(a); }),
    lanewise("min.f64", [](double a, double b) { return extreme<double, uint64_t, false>(a, b); }),
    lanewise("max.f64", [](double a, double b) { return extreme<double, uint64_t, true>(a, b); }),
    lanewise("abs.f64", [](Halves a) { return Halves{a.low, a.high & ~kSign}; }),
    lanewise("neg.f64", [](Halves a) { return Halves{a.low, a.high ^ kSign}; }),
    lanewise(
        "copysign.f64",
        [](Halves a, Halves b) { return Halves{b.low, (a.high & kSign) | (b.high & ~kSign)}; }),

    lanewise("rni.f32", [](float a) { return __builtin_rintf(a); }),
    lanewise("rzi.f32", [](float a) { return __builtin_truncf(a); }),
    lanewise("rmi.f32", [](float a) { return __builtin_floorf(a); }),
    lanewise("rpi.f32", [](float a) { return __builtin_ceilf(a); }),
    lanewise("rni.f64", [](double a) { return __builtin_rint(a); }),
    lanewise("rzi.f64", [](double a) { return __builtin_trunc(a); }),
    lanewise("rmi.f64", [](double a) { return __builtin_floor(a); }),
    lanewise("rpi.f64", [](double a) { return __builtin_ceil(a); }),

    conversion<float, double>("cvt.f32.f64"),
    conversion<double, float>("cvt.f64.f32"),
    conversion<float, int32_t>("cvt.f32.s32"),
    conversion<float, uint32_t>("cvt.f32.u32"),
    conversion<float, int64_t>("cvt.f32.s64"),
    conversion<float, uint64_t>("cvt.f32.u64"),
    conversion<double, int32_t>("cvt.f64.s32"),
    conversion<double, uint32_t>("cvt.f64.u32"),
    conversion<double, int64_t>("cvt.f64.s64"),
    conversion<double, uint64_t>("cvt.f64.u64"),
    conversion<int32_t, float>("cvt.s32.f32"),
    conversion<uint32_t, float>("cvt.u32.f32"),
    conversion<int64_t, float>("cvt.s64.f32"),
    conversion<uint64_t, float>("cvt.u64.f32"),
    conversion<int32_t, double>("cvt.s32.f64"),
    conversion<uint32_t, double>("cvt.u32.f64"),
    conversion<int64_t, double>("cvt.s64.f64"),
    conversion<uint64_t, double>("cvt.u64.f64"),

    // The other comparisons swap these operands or negate these results.
    lanewise("eq.f32", [](float a, float b) { return a == b; }),
    lanewise("ne.f32", [](float a, float b) { return __builtin_islessgreater(a, b) != 0; }),
    lanewise("lt.f32", [](float a, float b) { return a < b; }),
    lanewise("le.f32", [](float a, float b) { return a <= b; }),
    lanewise("nan.f32", [](float a, float b) { return __builtin_isunordered(a, b) != 0; }),
    lanewise("eq.f64", [](double a, double b) { return a == b; }),
    lanewise("ne.f64", [](double a, double b) { return __builtin_islessgreater(a, b) != 0; }),
    lanewise("lt.f64", [](double a, double b) { return a < b; }),
    lanewise("le.f64", [](double a, double b) { return a <= b; }),
    lanewise("nan.f64", [](double a, double b) { return __builtin_isunordered(a, b) != 0; }),
});

}  // namespace

std::span<const Operation> float_operations() { return kOperations; }

}  // namespace oldflame::emulator::OLDFLAME_BUILD
