// Half-precision instructions and the tensor core. Scalar arithmetic uses the paired handlers,
// since the upper half of a 16-bit register is arbitrary.
#include "emulator/execute/float_mode.hpp"
#include "emulator/lanes/lanewise.hpp"
#include "emulator/lanes/quads.hpp"

namespace oldflame::emulator::OLDFLAME_BUILD {
namespace {

// Two vectors of floats that hold the halves of one vector of words, in an order that only
// unpack() and pack() know.
using Unpacked = std::array<Floats, 2>;

#ifdef __AVX2__

Unpacked unpack(const uint32_t* words) {
  return {_mm256_cvtph_ps(load<__m128i>(words)), _mm256_cvtph_ps(load<__m128i>(words + 4))};
}

__m128i to_halves(Floats values) {
  return _mm256_cvtps_ph(with_card_nan(values), _MM_FROUND_TO_NEAREST_INT);
}

Words pack(const Unpacked& values) {
  return as<Words>(_mm256_set_m128i(to_halves(values[1]), to_halves(values[0])));
}

// From the low half of each word.
Floats widen(Words words) {
  const auto low = as<__m256i>(words & 0xFFFFU);
  return _mm256_cvtph_ps(
      _mm_packus_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1)));
}

Words narrow(Floats values) { return as<Words>(_mm256_cvtepu16_epi32(to_halves(values))); }

#else

Floats widen(Words words) {
  const Ints magnitude = as<Ints>(words & 0x7FFFU);
  const Ints normal = (magnitude << 13) + (112 << 23) + ((magnitude >= 0x7C00) & (112 << 23));
  const Floats denormal = __builtin_convertvector(magnitude, Floats) * 0x1p-24F;
  return as<Floats>(as<Words>(magnitude < 0x400 ? as<Ints>(denormal) : normal) | (words & 0x8000U)
                                                                                     << 16U);
}

Words narrow(Floats values) {
  const Words magnitude = as<Words>(values) & 0x7FFFFFFFU;
  const Words normal = (magnitude - (112U << 23U) + 0xFFFU + (magnitude >> 13U & 1U)) >> 13U;
  // Next to 0.5, floats are spaced as denormal halves are, so the addition does the rounding.
  const Words denormal = as<Words>(as<Floats>(magnitude) + 0.5F) - as<uint32_t>(0.5F);
  Words half = as<Ints>(magnitude) < 113 << 23 ? denormal : normal;
  half = as<Ints>(magnitude) >= 143 << 23 ? splat(0x7C00) : half;
  return as<Ints>(magnitude) > 0x7F800000 ? splat(0x7FFF)
                                          : half | (as<Words>(values) >> 16U & 0x8000U);
}

Unpacked unpack(const uint32_t* words) {
  return {widen(load<Words>(words)), widen(load<Words>(words) >> 16U)};
}

Words pack(const Unpacked& values) { return narrow(values[0]) | narrow(values[1]) << 16U; }

#endif

// A float has over twice the digits of a half, so rounding a sum or product twice does no harm.
Floats add(Floats a, Floats b) { return a + b; }
Floats subtract(Floats a, Floats b) { return a - b; }
Floats multiply(Floats a, Floats b) { return a * b; }

Floats saturate(Floats a) {
  const Floats above = a > 0 ? a : Floats{};
  return above < 1 ? above : Floats{} + 1;
}

// The product is exact. Rounding the sum to odd keeps the rounding to half from being a second one.
Floats multiply_add(Floats a, Floats b, Floats c) {
  const Floats product = a * b;
  const Floats sum = product + c;
  const Floats part = sum - product;
  const Floats error = (product - (sum - part)) + (c - part);
  // Both factors are multiples of 2^-48, so this cannot underflow.
  const Floats direction = error * sum;
  const auto overshot = as<Words>(direction < 0);
  return as<Floats>((as<Words>(sum) + overshot) | (overshot | as<Words>(direction > 0)) >> 31U);
}

template <auto Function, size_t... Input>
void on_pairs(Step step) {
  const std::array<const uint32_t*, sizeof...(Input)> in = {step.slot(Input + 1)...};
  uint32_t* out = step.result(0);
  for (int lane = 0; lane < kLanes; lane += kWidth) {
    const std::array<Unpacked, sizeof...(Input)> values = {unpack(in[Input] + lane)...};
    store(out + lane, pack({Function(values[Input][0]...), Function(values[Input][1]...)}));
  }
}

void to_float(Step step) {
  const uint32_t* in = step.slot(1);
  uint32_t* out = step.result(0);
  for (int lane = 0; lane < kLanes; lane += kWidth) {
    store(out + lane, with_card_nan(widen(load<Words>(in + lane))));
  }
}

void from_float(Step step) {
  const uint32_t* in = step.slot(1);
  uint32_t* out = step.result(0);
  for (int lane = 0; lane < kLanes; lane += kWidth)
    store(out + lane, narrow(load<Floats>(in + lane)));
}

uint32_t round_to_half(double value, Rounding rounding) {
  if (__builtin_isnan(value)) return 0x7FFF;
  const bool negative = __builtin_signbit(value) != 0;
  const uint32_t sign = negative ? 0x8000 : 0;
  if (__builtin_isinf(value)) return sign | 0x7C00U;
  const bool outward = rounding == (negative ? Rounding::kDown : Rounding::kUp);
  const double magnitude = __builtin_fabs(value);
  if (magnitude >= 0x1p16)
    return sign | (outward || rounding == Rounding::kNearest ? 0x7C00U : 0x7BFFU);
  const int exponent = magnitude < 0x1p-14 ? -14 : __builtin_ilogb(magnitude);
  const double units = __builtin_ldexp(magnitude, 10 - exponent);
  double rounded = outward ? __builtin_ceil(units) : __builtin_floor(units);
  if (rounding == Rounding::kNearest) rounded = __builtin_rint(units);
  return sign | ((static_cast<uint32_t>(exponent + 14) << 10U) + static_cast<uint32_t>(rounded));
}

// The immediate is the rounding.
void from_double(Step step) {
  const std::array<const uint32_t*, 2> in = {step.slot(1), step.slot(2)};
  for (int lane = 0; lane < kLanes; ++lane) {
    step.result(0)[lane] = round_to_half(read_lane<double>(in.data(), lane),
                                         static_cast<Rounding>(step.at->immediate));
  }
}

uint32_t flush_halves(uint32_t a) {
  return a & ((a & 0x7C00U) == 0 ? 0xFFFF8000U : ~0U) &
         ((a & 0x7C000000U) == 0 ? 0x8000FFFFU : ~0U);
}

// mma.m8n8k4 makes four separate products. Each belongs to one quad below lane 16 and to the quad
// 16 lanes above it. A fragment is [element][lane].
using Fragment = std::array<LaneWords, 4>;

// With `transposed`, exchanges the element's number with the lane's place in its quad.
void read_fragment(const uint32_t* first, const uint32_t* second, bool transposed, Fragment& out) {
  for (int lane = 0; lane < kLanes; lane += kWidth) {
    const auto low = load<Words>(first + lane);
    const auto high = load<Words>(second + lane);
    Quads elements = {as<Words>(widen(low)), as<Words>(widen(low >> 16U)), as<Words>(widen(high)),
                      as<Words>(widen(high >> 16U))};
    if (transposed) elements = transpose_quads(elements);
    for (size_t element = 0; element < 4; ++element) store(&out[element][lane], elements[element]);
  }
}

// The immediate has bit 0 set for a column-major A, and bit 1 for a row-major B.
[[gnu::noinline, gnu::flatten]] void matrix_multiply_add(Step step) {
  if (step.warp.active != kAllLanes) check_whole_warp(step.at, step.warp);
  // Element k of the lane in place p of its quad becomes A[p][k] and B[k][p] in the lower quad,
  // and A[p + 4][k] and B[k][p + 4] in the upper one.
  Fragment a;
  Fragment b;
  read_fragment(step.slot(8), step.slot(9), (step.at->immediate & 1U) != 0, a);
  read_fragment(step.slot(10), step.slot(11), (step.at->immediate & 2U) != 0, b);

  // Accumulator i is at row (lane & 1) + (i & 2), plus 4 in the upper quad, and at column
  // (i & 4) + (lane & 2) + (i & 1).
  for (int lane = 0; lane < kLanes; lane += kWidth) {
    std::array<Floats, 8> sums{};
#pragma GCC unroll 8
    for (size_t i = 0; i < 8; ++i) sums[i] = load<Floats>(step.slot(12 + i) + lane);
#pragma GCC unroll 4
    for (size_t k = 0; k < 4; ++k) {
      const auto rows = load<Floats>(&a[k][lane]);
#pragma GCC unroll 8
      for (size_t i = 0; i < 8; ++i) {
        const auto columns = load<Floats>(&b[k][lane % 16 + (i & 4U) * 4]);
        const Floats x = (i & 2U) != 0 ? in_quads<2, 3, 2, 3>(rows) : in_quads<0, 1, 0, 1>(rows);
        const Floats y =
            (i & 1U) != 0 ? in_quads<1, 1, 3, 3>(columns) : in_quads<0, 0, 2, 2>(columns);
        // The product is exact, so fusing changes nothing.
#ifdef __AVX2__
        sums[i] = _mm256_fmadd_ps(x, y, sums[i]);
#else
        sums[i] += x * y;
#endif
      }
    }
#pragma GCC unroll 8
    for (size_t i = 0; i < 8; ++i) store(step.result(i) + lane, with_card_nan(sums[i]));
  }
}

constexpr auto kOperations = std::to_array<Operation>({
    pure<on_pairs<add, 0, 1>, 1>("add.f16", 2),
    pure<on_pairs<subtract, 0, 1>, 1>("sub.f16", 2),
    pure<on_pairs<multiply, 0, 1>, 1>("mul.f16", 2),
    pure<on_pairs<multiply_add, 0, 1, 2>, 1>("fma.f16", 3),
    pure<on_pairs<saturate, 0>, 1>("sat.f16", 1),
    lanewise("ftz.f16", [](uint32_t a) { return flush_halves(a); }),
    lanewise("neg.f16", [](uint32_t a) { return a ^ 0x80008000U; }),
    lanewise("abs.f16", [](uint32_t a) { return a & 0x7FFF7FFFU; }),
    pure<to_float, 1>("cvt.f32.f16", 1),
    pure<from_float, 1>("cvt.f16.f32", 1),
    pure<from_double, 1>("cvt.f16.f64", 2),
    effect<matrix_multiply_add, 8>("mma", 12),
});

}  // namespace

std::span<const Operation> half_operations() { return kOperations; }

}  // namespace oldflame::emulator::OLDFLAME_BUILD
