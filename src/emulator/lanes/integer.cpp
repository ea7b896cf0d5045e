// Integer and bit instructions. Those that ignore the sign have a .b type here.
#include "emulator/lanes/lanewise.hpp"

namespace oldflame::emulator::OLDFLAME_BUILD {
namespace {

using U32 = uint32_t;
using S32 = int32_t;
using U64 = uint64_t;
using S64 = int64_t;
using U128 = __uint128_t;
using S128 = __int128_t;

template <typename T>
T smaller(T a, T b) {
  return a < b ? a : b;
}

template <typename T>
T larger(T a, T b) {
  return a < b ? b : a;
}

template <typename T>
T shift_left(T value, U32 count) {
  constexpr U32 kBits = sizeof(T) * 8;
  return value << count % kBits & (count < kBits ? ~T{0} : T{0});
}

template <typename T>
T shift_right(T value, U32 count) {
  constexpr U32 kBits = sizeof(T) * 8;
  if constexpr (std::is_signed_v<T>) return value >> smaller(count, kBits - 1);
  return value >> count % kBits & (count < kBits ? ~T{0} : T{0});
}

// `count` is at most 32.
U32 funnel_left(U32 low, U32 high, U32 count) {
  return shift_left(high, count) | shift_right(low, 32 - count);
}
U32 funnel_right(U32 low, U32 high, U32 count) { return funnel_left(low, high, 32 - count); }

// PTX leaves division by zero to the machine. All ones make it stand out.
template <typename T>
T divide(T a, T b) {
  using Unsigned = std::make_unsigned_t<T>;
  if (b == 0) return static_cast<T>(-1);
  if (std::is_signed_v<T> && b == static_cast<T>(-1))
    return static_cast<T>(-static_cast<Unsigned>(a));
  return a / b;
}

template <typename T>
T modulo(T a, T b) {
  if (b == 0) return static_cast<T>(-1);
  return std::is_signed_v<T> && b == static_cast<T>(-1) ? 0 : a % b;
}

template <typename T>
T extract_field(T value, U32 position, U32 length) {
  using Unsigned = std::make_unsigned_t<T>;
  const Unsigned mask = shift_left<Unsigned>(1, length & 0xFFU) - 1;
  const Unsigned field = static_cast<Unsigned>(shift_right(value, position & 0xFFU)) & mask;
  const Unsigned sign = std::is_signed_v<T> ? mask ^ mask >> 1U : 0;
  return static_cast<T>((field ^ sign) - sign);
}

template <typename T>
T insert_field(T field, T into, U32 position, U32 length) {
  const T mask = shift_left<T>(shift_left<T>(1, length & 0xFFU) - 1, position & 0xFFU);
  return (into & ~mask) | (shift_left(field, position & 0xFFU) & mask);
}

U32 reverse_bits(U32 a) {
  a = (a & 0x55555555U) << 1U | (a >> 1U & 0x55555555U);
  a = (a & 0x33333333U) << 2U | (a >> 2U & 0x33333333U);
  return __builtin_bswap32((a & 0x0F0F0F0FU) << 4U | (a >> 4U & 0x0F0F0F0FU));
}

U32 leading_zeros(U64 a) { return a == 0 ? 64 : __builtin_clzll(a); }
S64 signed_24(U32 a) { return static_cast<S32>(a << 8U) >> 8; }
U64 unsigned_24(U32 a) { return a & 0xFFFFFFU; }

S32 saturate(S64 value) {
  return static_cast<S32>(larger<S64>(INT32_MIN, smaller<S64>(value, INT32_MAX)));
}

template <typename High>
U32 less_mask(Halves a, Halves b) {
  const U32 by_low = a.low < b.low ? ~0U : 0U;
  const U32 by_high = static_cast<High>(a.high) < static_cast<High>(b.high) ? ~0U : 0U;
  return by_high | (by_low & (a.high == b.high ? ~0U : 0U));
}

// The immediate is the truth table.
void look_up_bits(Step step) {
  const U32 table = step.at->immediate;
  const auto entry = [&](unsigned index) { return splat(-(table >> index & 1U)); };
  const auto choose = [](Words by, Words one, Words zero) { return zero ^ (by & (one ^ zero)); };
  for (int lane = 0; lane < kLanes; lane += kWidth) {
    const auto a = load<Words>(step.slot(1) + lane);
    const auto b = load<Words>(step.slot(2) + lane);
    const auto c = load<Words>(step.slot(3) + lane);
    const auto half = [&](unsigned first) {
      return choose(b, choose(c, entry(first + 3), entry(first + 2)),
                    choose(c, entry(first + 1), entry(first)));
    };
    store(step.result(0) + lane, choose(a, half(4), half(0)));
  }
}

Words permute_bytes(Words a, Words b, Words selector) {
#ifdef __AVX2__
  Words nibbles = (selector & 0xFFU) | (selector & 0xFF00U) << 8U;
  nibbles = (nibbles | nibbles << 4U) & 0x0F0F0F0FU;
  const auto index = as<__m256i>((nibbles & 0x03030303U) + (lane_numbers(0) & 3U) * 0x04040404U);
  // A blend looks at the top bit of each byte.
  const __m256i bytes =
      _mm256_blendv_epi8(_mm256_shuffle_epi8(as<__m256i>(a), index),
                         _mm256_shuffle_epi8(as<__m256i>(b), index), as<__m256i>(nibbles << 5U));
  return as<Words>(
      _mm256_blendv_epi8(bytes, _mm256_cmpgt_epi8(__m256i{}, bytes), as<__m256i>(nibbles << 4U)));
#else
  Words result{};
  for (unsigned byte = 0; byte < 4; ++byte, selector >>= 4U) {
    Words picked = (selector & 4U) != 0 ? b : a;
    picked = (selector & 2U) != 0 ? picked >> 16U : picked;
    picked = (selector & 1U) != 0 ? picked >> 8U : picked;
    picked = (selector & 8U) != 0 ? as<Words>((picked & 0x80U) != 0) : picked;
    result |= (picked & 0xFFU) << 8 * byte;
  }
  return result;
#endif
}

template <bool SameSelector>
void permute(Step step) {
  const U32* a = step.slot(1);
  const U32* b = step.slot(2);
  const U32* selectors = step.slot(3);
  U32* out = step.result(0);
  const auto first = load<Words>(selectors);
  for (int lane = 0; lane < kLanes; lane += kWidth) {
    store(out + lane, permute_bytes(load<Words>(a + lane), load<Words>(b + lane),
                                    SameSelector ? first : load<Words>(selectors + lane)));
  }
}

// Bytes 0 and 2 of each word, or bytes 1 and 3, widened to 16 bits.
template <bool Signed, bool Odd>
Words widen_bytes(Words words) {
  using Unsigned16 [[gnu::vector_size(sizeof(Words))]] = uint16_t;
  using Signed16 [[gnu::vector_size(sizeof(Words))]] = int16_t;
  const Unsigned16 raised = Odd ? as<Unsigned16>(words) : as<Unsigned16>(words) << 8;
  return Signed ? as<Words>(as<Signed16>(raised) >> 8) : as<Words>(raised >> 8);
}

Words multiply_pairs(Words a, Words b) {
#ifdef __AVX2__
  return as<Words>(_mm256_madd_epi16(as<__m256i>(a), as<__m256i>(b)));
#else
  return as<Words>(_mm_madd_epi16(as<__m128i>(a), as<__m128i>(b)));
#endif
}

template <bool SignedA, bool SignedB>
void dot_four(Step step) {
  const std::array<const U32*, 3> in = {step.slot(1), step.slot(2), step.slot(3)};
  U32* out = step.result(0);
  for (int lane = 0; lane < kLanes; lane += kWidth) {
    const auto a = load<Words>(in[0] + lane);
    const auto b = load<Words>(in[1] + lane);
    store(out + lane,
          load<Words>(in[2] + lane) +
              multiply_pairs(widen_bytes<SignedA, false>(a), widen_bytes<SignedB, false>(b)) +
              multiply_pairs(widen_bytes<SignedA, true>(a), widen_bytes<SignedB, true>(b)));
  }
}

template <typename A, typename B, unsigned FirstBit>
constexpr Operation dot_two(const char* name) {
  return lanewise(name, [](U32 a, U32 b, U32 c) {
    return c + static_cast<A>(a) * static_cast<B>(b >> FirstBit) +
           static_cast<A>(a >> 16U) * static_cast<B>(b >> (FirstBit + 8));
  });
}

constexpr auto kOperations = std::to_array<Operation>({
    lanewise("mov.b32", [](U32 a) { return a; }),
    lanewise("selp.b32", [](U32 a, U32 b, U32 p) { return (a & p) | (b & ~p); }),
    lanewise("and.b32", [](U32 a, U32 b) { return a & b; }),
    lanewise("or.b32", [](U32 a, U32 b) { return a | b; }),
    lanewise("xor.b32", [](U32 a, U32 b) { return a ^ b; }),
    lanewise("not.b32", [](U32 a) { return ~a; }),
    lanewise("extend.s8", [](U32 a) { return static_cast<S32>(a << 24U) >> 24; }),
    lanewise("extend.s16", [](U32 a) { return static_cast<S32>(a << 16U) >> 16; }),
    lanewise("pack.b16", [](U32 a, U32 b) { return (a & 0xFFFFU) | b << 16U; }),

    lanewise("add.b32", [](U32 a, U32 b) { return a + b; }),
    lanewise("sub.b32", [](U32 a, U32 b) { return a - b; }),
    lanewise("add.sat.s32", [](S32 a, S32 b) { return saturate(S64{a} + b); }),
    lanewise("sub.sat.s32", [](S32 a, S32 b) { return saturate(S64{a} - b); }),
    lanewise("neg.b32", [](U32 a) { return -a; }),
    lanewise("abs.s32", [](U32 a) { return static_cast<S32>(a) < 0 ? -a : a; }),
    lanewise("add.b64",
             [](Halves a, Halves b) {
               const U32 low = a.low + b.low;
               return Halves{
                   low, a.high + b.high + (((a.low & b.low) | ((a.low | b.low) & ~low)) >> 31U)};
             }),
    lanewise("sub.b64",
             [](Halves a, Halves b) {
               const U32 low = a.low - b.low;
               return Halves{
                   low, a.high - b.high - (((~a.low & b.low) | ((~a.low | b.low) & low)) >> 31U)};
             }),
    lanewise("neg.b64", [](U64 a) { return -a; }),
    lanewise("abs.s64", [](U64 a) { return static_cast<S64>(a) < 0 ? -a : a; }),

    lanewise("mul.lo.b32", [](U32 a, U32 b) { return a * b; }),
    lanewise("mad.lo.b32", [](U32 a, U32 b, U32 c) { return a * b + c; }),
    lanewise("mul.hi.u32", [](U32 a, U32 b) { return static_cast<U32>(U64{a} * b >> 32U); }),
    lanewise("mul.hi.s32", [](S32 a, S32 b) { return static_cast<S32>(S64{a} * b >> 32); }),
    lanewise("mul.wide.u32", [](U32 a, U32 b) { return U64{a} * b; }),
    lanewise("mul.wide.s32", [](S32 a, S32 b) { return S64{a} * b; }),
    lanewise("mul.lo.b64",
             [](Halves a, Halves b) {
               const auto carried = static_cast<U32>(U64{a.low} * b.low >> 32U);
               return Halves{a.low * b.low, carried + a.low * b.high + a.high * b.low};
             }),
    lanewise("mul.hi.u64", [](U64 a, U64 b) { return static_cast<U64>(U128{a} * b >> 64U); }),
    lanewise("mul.hi.s64", [](S64 a, S64 b) { return static_cast<S64>(S128{a} * b >> 64); }),
    lanewise("mul24.lo.u32",
             [](U32 a, U32 b) { return static_cast<U32>(unsigned_24(a) * unsigned_24(b)); }),
    lanewise("mul24.lo.s32",
             [](U32 a, U32 b) { return static_cast<U32>(signed_24(a) * signed_24(b)); }),
    lanewise("mul24.hi.u32",
             [](U32 a, U32 b) { return static_cast<U32>(unsigned_24(a) * unsigned_24(b) >> 16U); }),
    lanewise("mul24.hi.s32",
             [](U32 a, U32 b) { return static_cast<U32>(signed_24(a) * signed_24(b) >> 16); }),

    lanewise("div.u32", [](U32 a, U32 b) { return divide(a, b); }),
    lanewise("div.s32", [](S32 a, S32 b) { return divide(a, b); }),
    lanewise("div.u64", [](U64 a, U64 b) { return divide(a, b); }),
    lanewise("div.s64", [](S64 a, S64 b) { return divide(a, b); }),
    lanewise("rem.u32", [](U32 a, U32 b) { return modulo(a, b); }),
    lanewise("rem.s32", [](S32 a, S32 b) { return modulo(a, b); }),
    lanewise("rem.u64", [](U64 a, U64 b) { return modulo(a, b); }),
    lanewise("rem.s64", [](S64 a, S64 b) { return modulo(a, b); }),

    lanewise("min.u32", [](U32 a, U32 b) { return smaller(a, b); }),
    lanewise("min.s32", [](S32 a, S32 b) { return smaller(a, b); }),
    lanewise("min.u64", [](U64 a, U64 b) { return smaller(a, b); }),
    lanewise("min.s64", [](S64 a, S64 b) { return smaller(a, b); }),
    lanewise("max.u32", [](U32 a, U32 b) { return larger(a, b); }),
    lanewise("max.s32", [](S32 a, S32 b) { return larger(a, b); }),
    lanewise("max.u64", [](U64 a, U64 b) { return larger(a, b); }),
    lanewise("max.s64", [](S64 a, S64 b) { return larger(a, b); }),

    lanewise("shl.b32", [](U32 a, U32 n) { return shift_left(a, n); }),
    lanewise("shl.b64", [](U64 a, U32 n) { return shift_left(a, n); }),
    lanewise("shr.u32", [](U32 a, U32 n) { return shift_right(a, n); }),
    lanewise("shr.s32", [](S32 a, U32 n) { return shift_right(a, n); }),
    lanewise("shr.u64", [](U64 a, U32 n) { return shift_right(a, n); }),
    lanewise("shr.s64", [](S64 a, U32 n) { return shift_right(a, n); }),
    lanewise("shf.l.wrap.b32", [](U32 a, U32 b, U32 n) { return funnel_left(a, b, n & 31U); }),
    lanewise("shf.r.wrap.b32", [](U32 a, U32 b, U32 n) { return funnel_right(a, b, n & 31U); }),
    lanewise("shf.l.clamp.b32",
             [](U32 a, U32 b, U32 n) { return funnel_left(a, b, smaller(n, 32U)); }),
    lanewise("shf.r.clamp.b32",
             [](U32 a, U32 b, U32 n) { return funnel_right(a, b, smaller(n, 32U)); }),

    lanewise("bfe.u32", [](U32 a, U32 at, U32 n) { return extract_field(a, at, n); }),
    lanewise("bfe.s32", [](S32 a, U32 at, U32 n) { return extract_field(a, at, n); }),
    lanewise("bfe.u64", [](U64 a, U32 at, U32 n) { return extract_field(a, at, n); }),
    lanewise("bfe.s64", [](S64 a, U32 at, U32 n) { return extract_field(a, at, n); }),
    lanewise("bfi.b32", [](U32 a, U32 b, U32 at, U32 n) { return insert_field(a, b, at, n); }),
    lanewise("bfi.b64", [](U64 a, U64 b, U32 at, U32 n) { return insert_field(a, b, at, n); }),
    lanewise("popc.b32", [](U32 a) { return __builtin_popcount(a); }),
    lanewise("popc.b64", [](U64 a) { return __builtin_popcountll(a); }),
    lanewise("clz.b32", [](U32 a) { return leading_zeros(a) - 32; }),
    lanewise("clz.b64", [](U64 a) { return leading_zeros(a); }),
    lanewise("bfind.u32", [](U32 a) { return 63 - leading_zeros(a); }),
    lanewise("bfind.u64", [](U64 a) { return 63 - leading_zeros(a); }),
    lanewise("brev.b32", [](U32 a) { return reverse_bits(a); }),
    lanewise("brev.b64",
             [](Halves a) { return Halves{reverse_bits(a.high), reverse_bits(a.low)}; }),
    pure<look_up_bits, 1>("lop3", 3),
    pure<permute<false>, 1>("prmt.b32", 3),
    pure<permute<true>, 1>("prmt.constant", 3),

    pure<dot_four<false, false>, 1>("dp4a.u32.u32", 3),
    pure<dot_four<false, true>, 1>("dp4a.u32.s32", 3),
    pure<dot_four<true, false>, 1>("dp4a.s32.u32", 3),
    pure<dot_four<true, true>, 1>("dp4a.s32.s32", 3),
    dot_two<uint16_t, uint8_t, 0>("dp2a.lo.u32.u32"),
    dot_two<uint16_t, int8_t, 0>("dp2a.lo.u32.s32"),
    dot_two<int16_t, uint8_t, 0>("dp2a.lo.s32.u32"),
    dot_two<int16_t, int8_t, 0>("dp2a.lo.s32.s32"),
    dot_two<uint16_t, uint8_t, 16>("dp2a.hi.u32.u32"),
    dot_two<uint16_t, int8_t, 16>("dp2a.hi.u32.s32"),
    dot_two<int16_t, uint8_t, 16>("dp2a.hi.s32.u32"),
    dot_two<int16_t, int8_t, 16>("dp2a.hi.s32.s32"),

    // The other comparisons swap these operands.
    lanewise("eq.b32", [](U32 a, U32 b) { return a == b; }),
    lanewise("ne.b32", [](U32 a, U32 b) { return a != b; }),
    lanewise("lt.u32", [](U32 a, U32 b) { return a < b; }),
    lanewise("le.u32", [](U32 a, U32 b) { return a <= b; }),
    lanewise("lt.s32", [](S32 a, S32 b) { return a < b; }),
    lanewise("le.s32", [](S32 a, S32 b) { return a <= b; }),
    lanewise("eq.b64",
             [](Halves a, Halves b) { return ((a.low ^ b.low) | (a.high ^ b.high)) == 0; }),
    lanewise("ne.b64",
             [](Halves a, Halves b) { return ((a.low ^ b.low) | (a.high ^ b.high)) != 0; }),
    lanewise("lt.u64", [](Halves a, Halves b) { return less_mask<U32>(a, b); }),
    lanewise("le.u64", [](Halves a, Halves b) { return ~less_mask<U32>(b, a); }),
    lanewise("lt.s64", [](Halves a, Halves b) { return less_mask<S32>(a, b); }),
    lanewise("le.s64", [](Halves a, Halves b) { return ~less_mask<S32>(b, a); }),
});

}  // namespace

std::span<const Operation> integer_operations() { return kOperations; }

}  // namespace oldflame::emulator::OLDFLAME_BUILD
