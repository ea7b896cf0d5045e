// The operators that lower_coded_types() adds.
#include <array>
#include <cmath>

#include "onnxruntime/arithmetic.hpp"
#include "onnxruntime/arrays.hpp"
#include "onnxruntime/coded_types.hpp"
#include "onnxruntime/operator.hpp"
#include "ops/core/launching.hpp"

namespace oldflame::onnx {
namespace {

using F = Function;

// By code. The next eight codes are their negatives.
constexpr std::array kFloat4Sizes = {0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0};

Value whole(int64_t number) { return literal<int64_t>(DType::kI64, {}, {number}); }

// The low bits of integers, as numbers of a byte.
Value low_bits(Call& c, const Value& x, const Argument& unused_above, int64_t bits, DType type) {
  const Value top = compute(c, F::kShiftLeft, {x, unused_above}, type);
  return compute(c, F::kShiftRight, {top, whole(8 - bits)});
}

Value float4_values(Call& c, const Value& codes, DType type) {
  std::vector<double> table(kFloat4Sizes.begin(), kFloat4Sizes.end());
  for (const double size : kFloat4Sizes) table.push_back(-size);
  return take(c, literal(type, {16}, table), 0, cast(c, codes, DType::kI32));
}

Value float4_codes(Call& c, const Value& x) {
  // The greatest number that rounds to each code. A tie goes to the even one.
  std::vector<double> bounds;
  for (size_t code = 0; code + 1 < kFloat4Sizes.size(); ++code) {
    const auto middle = static_cast<float>(kFloat4Sizes[code] + kFloat4Sizes[code + 1]) / 2;
    bounds.push_back(code % 2 == 0 ? middle : std::nextafter(middle, 0.0F));
  }
  // It has no NaN, for which ONNX's reference gives minus zero.
  const Value finite = compute(c, F::kNanToNumber, {cast(c, x, DType::kF32), -0.0, 6.0, -6.0});
  const Value sizes = search_sorted(c, ops::Seek::kFirstNotBelow, literal(DType::kF32, {7}, bounds),
                                    compute(c, F::kAbs, {finite}), DType::kU8);
  return compute(c, F::kAddScaled, {sizes, compute(c, F::kSignBit, {finite}), 8.0});
}

// From the exponent of a double, in which all these numbers are normal.
Value e8m0_codes(Call& c, const Value& x, bool saturate) {
  constexpr int64_t kStep = int64_t{1} << 52;
  const auto rounding = c.node.choice<int64_t>(
      "round_mode", {{"up", kStep - 1}, {"down", 0}, {"nearest", kStep / 2}});
  const Value size = compute(c, F::kAbs, {x}, DType::kF64);
  Value bits = compute(c, F::kClamp, {size, 0x1p-127, 0x1p127});
  const Value is_number = equal(c, bits, saturate ? bits : size);
  bits.type = DType::kI64;
  const Value rebiased = add(c, bits, whole(rounding - (1023 - 127) * kStep));
  return where(c, is_number, compute(c, F::kShiftRight, {rebiased, 52.0}, DType::kU8), 255.0);
}

Value float8_codes(Call& c, Value x, const CodedType& type) {
  const bool saturate = c.node.integer("saturate", 1) != 0;
  if (type.format == ops::Float8::kE8M0) return e8m0_codes(c, x, saturate);
  // The kernel saturates only that format itself.
  if (saturate && type.format != ops::Float8::kE4M3FN) {
    x = compute(c, F::kClamp, {x, -type.largest, type.largest}, DType::kF32);
  }
  const Value codes = c.output(0, DType::kU8, x.shape);
  c.run(ops::NarrowToFloat8{c(codes), c(x), type.format, saturate});
  return codes;
}

Value logical_shift_right(Call& c, const Value& x, const Value& by) {
  const Value rest =
      compute(c, F::kShiftRight, {compute(c, F::kBitAnd, {x, whole(INT64_MAX)}), by});
  const Value top =
      compute(c, F::kShiftLeft, {less(c, x, 0.0), subtract(c, whole(63), by)}, x.type);
  return compute(c, F::kBitOr, {rest, top});
}

Value uint64_values(Call& c, const Value& codes) {
  const Value high = logical_shift_right(c, codes, whole(32));
  const Value low = compute(c, F::kBitAnd, {codes, whole(UINT32_MAX)}, DType::kF64);
  return compute(c, F::kAddScaled, {low, high, 0x1p32});
}

Value uint64_codes(Call& c, const Value& x) {
  const Value wide = cast(c, x, DType::kF64);
  const Value wraps = compute(c, F::kGreaterEqual, {wide, 0x1p63});
  return compute(c, F::kAddScaled, {wide, wraps, -0x1p64}, DType::kI64);
}

// As `wanted`, or as a type that holds the values better.
Value decoded(Call& c, const Value& codes, const CodedType& type, DType wanted) {
  switch (type.kind) {
    case CodedType::kFloat8: {
      const Value values = c.empty(wanted, codes.shape);
      c.run(ops::WidenFloat8{c(values), c(codes), type.format});
      return values;
    }
    case CodedType::kFloat4: return float4_values(c, codes, wanted);
    case CodedType::kUint64: return is_floating(wanted) ? uint64_values(c, codes) : codes;
    case CodedType::kSmallInteger: break;
  }
  return codes;
}

Value encoded(Call& c, const Value& x, const CodedType& type) {
  switch (type.kind) {
    case CodedType::kFloat8: return float8_codes(c, x, type);
    case CodedType::kFloat4: return float4_codes(c, x);
    case CodedType::kUint64:
      return is_floating(x.type) ? uint64_codes(c, x) : cast(c, x, type.codes);
    case CodedType::kSmallInteger: break;
  }
  // ONNX Runtime rounds reals here, though it truncates them for wider integers.
  const Value integers = is_floating(x.type) ? compute(c, F::kRoundAway, {x}, DType::kI64) : x;
  return low_bits(c, integers, whole(8 - type.bits), type.bits, type.codes);
}

void op_coded_cast(Call& c) {
  const CodedType* const from = find_coded_type(c.node.integer("from"));
  const CodedType* const to = find_coded_type(c.node.integer("to"));
  Value x = c.in(0);
  if (from == to) return c.set(0, cast(c, x, c.output_type(0)));
  if (from != nullptr) {
    const bool through_reals = to != nullptr && (to->is_real() || from->is_real());
    x = decoded(c, x, *from, through_reals ? DType::kF32 : c.output_type(0));
  }
  c.set(0, to != nullptr ? encoded(c, x, *to) : cast(c, x, c.output_type(0)));
}

// The first element of a byte has its lowest bits.
Value places_in_byte(int64_t bits) {
  Ints places;
  for (int64_t place = 0; place < 8; place += bits) places.push_back(place);
  return list(places);
}

// Its input has the shape of the elements, and the storage of the bytes.
void op_unpack(Call& c) {
  const Value packed = c.in(0);
  const int64_t bits = c.node.integer("bits"), count = packed.elements();
  const Value bytes =
      Value::dense(packed.storage, DType::kU8, {ops::divide_up(count * bits, 8), 1});
  const Value above = subtract(c, whole(8 - bits), places_in_byte(bits));
  const Value all = low_bits(c, bytes, above, bits, packed.type);
  c.set(0, reshape(c, reshape(c, all, {all.elements()}).sliced(0, 0, count), packed.shape));
}

void op_pack(Call& c) {
  const Value x = c.in(0);
  const int64_t bits = c.node.integer("bits"), per_byte = 8 / bits;
  const int64_t bytes = ops::divide_up(x.elements(), per_byte);
  Value codes =
      reshape(c, compute(c, F::kBitAnd, {x, whole((1 << bits) - 1)}, DType::kU8), {x.elements()});
  if (x.elements() % per_byte != 0) codes = pad(c, codes, {0}, {bytes * per_byte - x.elements()});
  const Value placed =
      compute(c, F::kShiftLeft, {reshape(c, codes, {bytes, per_byte}), places_in_byte(bits)});
  c.set(0, Value::dense(reduce(c, ops::Reduction::kSum, placed, {1}).storage, x.type, x.shape));
}

// Half of the dividend fits a signed division, which leaves at most one divisor more to take.
Value unsigned_quotient(Call& c, const Value& a, const Value& b) {
  const Value halves = compute(c, F::kDivTrunc, {logical_shift_right(c, a, whole(1)), b});
  const Value most = where(c, less(c, 0.0, b), add(c, halves, halves), 0.0);
  const auto ordered = [&](const Value& x) {
    return compute(c, F::kBitXor, {x, whole(INT64_MIN)});
  };
  const Value rest = subtract(c, a, multiply(c, most, b));
  return add(c, most, compute(c, F::kGreaterEqual, {ordered(rest), ordered(b)}));
}

void op_unsigned_mod(Call& c) {
  c.set(0, subtract(c, c.in(0), multiply(c, unsigned_quotient(c, c.in(0), c.in(1)), c.in(1))));
}

void op_unsigned_shift(Call& c) {
  // Any shift of 64 or more leaves nothing.
  const Value is_short = equal(c, compute(c, F::kShiftRight, {c.in(1), whole(6)}), 0.0);
  const Value by = where(c, is_short, c.in(1), 64.0);
  c.set(0, c.node.text("direction") == "LEFT" ? compute(c, F::kShiftLeft, {c.in(0), by})
                                              : logical_shift_right(c, c.in(0), by));
}

constexpr Operator kCodedOperators[] = {
    {kCodedCast, op_coded_cast},
    {kUnpack, op_unpack},
    {kPack, op_pack},
    {"oldflame.UnsignedDiv", [](Call& c) { c.set(0, unsigned_quotient(c, c.in(0), c.in(1))); }},
    {"oldflame.UnsignedMod", op_unsigned_mod},
    {"oldflame.UnsignedBitShift", op_unsigned_shift},
};

}  // namespace

Operators coded_operators() { return kCodedOperators; }

}  // namespace oldflame::onnx
