// Floating-point arithmetic, conversions and comparisons. .ftz, .sat and directed rounding become
// operations of their own around the plain one.
#include <algorithm>
#include <array>
#include <string>

#include "emulator/compile/lower.hpp"

namespace oldflame::emulator {
namespace {

// "f16x2" shares the operations of "f16".
std::string_view format_of(const ptx::Type& type) { return type.name.substr(0, 3); }

Register apply(Builder& builder, std::string_view verb, std::string_view format, Register value) {
  return builder.compute(text_of("{}.{}", verb, format), {value});
}

std::optional<Rounding> take_rounding(ptx::Mnemonic& mnemonic) {
  if (mnemonic.take("rn")) return Rounding::kNearest;
  if (mnemonic.take("rz")) return Rounding::kTowardZero;
  if (mnemonic.take("rm")) return Rounding::kDown;
  if (mnemonic.take("rp")) return Rounding::kUp;
  return std::nullopt;
}

Register compute_rounded(Builder& builder, std::string_view name, std::span<const Register> inputs,
                         Rounding rounding) {
  if (rounding != Rounding::kNearest) builder.emit("rounding", {}, static_cast<uint32_t>(rounding));
  const Register result = builder.compute(builder.operation(name), inputs);
  if (rounding != Rounding::kNearest)
    builder.emit("rounding", {}, static_cast<uint32_t>(Rounding::kNearest));
  return result;
}

// Limits a 32- or 64-bit integer to the range of `type`.
Register clamp_to(Builder& builder, Register value, bool is_signed, const ptx::Type& type) {
  const bool wide = value.is_wide();
  const std::string as = text_of("{}{}", is_signed ? 's' : 'u', wide ? 64 : 32);
  const uint64_t highest = ~uint64_t{0} >> (64 - type.bits + (type.is_signed() ? 1 : 0));
  if (is_signed) {
    value = builder.compute("max." + as,
                            {value, builder.constant(type.is_signed() ? ~highest : 0, wide)});
  }
  if (is_signed && type.is_wide()) return value;
  return builder.compute("min." + as, {value, builder.constant(highest, wide)});
}

// An integer result fills its register, which may be wider than its type.
void assign_integer(Builder& builder, Register value, const ptx::Type& type) {
  if (!type.is_wide()) {
    value = value.low_word();
    if (builder.register_bits(builder.operand(0)) > type.bits) {
      value = extend(builder, value, type.bits, type.is_signed());
    }
    if (builder.register_bits(builder.operand(0)) == 64)
      value = widen(builder, value, type.is_signed());
  }
  builder.assign(value);
}

void convert_integer(Builder& builder, const ptx::Type& to, const ptx::Type& from, bool saturates) {
  Register value = extend(builder, builder.read(1, from.is_wide()), from.bits, from.is_signed());
  if (!value.is_wide()) value = widen(builder, value, from.is_signed());
  assign_integer(builder, saturates ? clamp_to(builder, value, from.is_signed(), to) : value, to);
}

void convert_to_integer(Builder& builder, const ptx::Type& to, Register value,
                        std::string_view format) {
  const char sign = to.is_signed() ? 's' : 'u';
  value = builder.compute(text_of("cvt.{}{}.{}", sign, std::max(to.bits, 32), format), {value});
  assign_integer(builder, to.bits < 32 ? clamp_to(builder, value, to.is_signed(), to) : value, to);
}

Register convert_to_float(Builder& builder, std::string_view to, Register value,
                          std::string_view from, Rounding rounding) {
  if (to == from) return value;
  if (to != "f16")
    return compute_rounded(builder, text_of("cvt.{}.{}", to, from), {&value, 1}, rounding);
  // A float holds every integer exactly that does not overflow a half.
  if (from[0] != 'f') value = apply(builder, "cvt.f32", from, value);
  if (from != "f64" && rounding == Rounding::kNearest)
    return builder.compute("cvt.f16.f32", {value});
  if (from != "f64") value = builder.compute("cvt.f64.f32", {value});
  return builder.compute("cvt.f16.f64", {value}, static_cast<uint32_t>(rounding));
}

struct Comparison {
  std::string_view name;
  std::string_view operation;
  bool swapped;
  bool negated;
};

constexpr auto kComparisons = std::to_array<Comparison>({
    {"eq", "eq", false, false},
    {"ne", "ne", false, false},
    {"lt", "lt", false, false},
    {"le", "le", false, false},
    {"gt", "lt", true, false},
    {"ge", "le", true, false},
    {"lo", "lt", false, false},
    {"ls", "le", false, false},
    {"hi", "lt", true, false},
    {"hs", "le", true, false},
    {"equ", "ne", false, true},
    {"neu", "eq", false, true},
    {"ltu", "le", true, true},
    {"leu", "lt", true, true},
    {"gtu", "le", false, true},
    {"geu", "lt", false, true},
    {"nan", "nan", false, false},
    {"num", "nan", false, true},
});

Register compare(Builder& builder, ptx::Mnemonic& mnemonic, const ptx::Type& type) {
  const auto* found = std::ranges::find_if(
      kComparisons, [&](const Comparison& c) { return mnemonic.take(c.name); });
  if (found == kComparisons.end() || type.name == "f16x2") builder.unsupported();
  const bool flushes = mnemonic.take("ftz");
  const auto input = [&](size_t index) {
    Register value = builder.read(index, type.is_wide());
    if (!type.is_float()) return extend(builder, value, type.bits, type.is_signed());
    if (flushes) value = apply(builder, "ftz", type.name, value);
    return type.bits == 16 ? builder.compute("cvt.f32.f16", {value}) : value;
  };
  char kind = type.name[0];
  if (!type.is_float() && (found->operation == "eq" || found->operation == "ne")) kind = 'b';
  const Register result =
      builder.compute(text_of("{}.{}{}", found->operation, kind, std::max(type.bits, 32)),
                      {input(found->swapped ? 2 : 1), input(found->swapped ? 1 : 2)});
  return found->negated ? builder.compute("not.b32", {result}) : result;
}

}  // namespace

void lower_float(Builder& builder, ptx::Mnemonic& mnemonic) {
  const ptx::Type& type = builder.type(mnemonic);
  const std::string_view format = format_of(type);
  const bool flushes = mnemonic.take("ftz") && !type.is_wide();
  const Rounding rounding = take_rounding(mnemonic).value_or(Rounding::kNearest);
  if (format == "f16" && rounding != Rounding::kNearest) builder.unsupported();
  std::string name(mnemonic.opcode == "mad" ? "fma" : mnemonic.opcode);
  if (const std::string_view accuracy = mnemonic.take_any({"approx", "full"}); !accuracy.empty()) {
    name += text_of(".{}", accuracy);
  }

  std::vector<Register> inputs;
  for (size_t index = 1; index < builder.operand_count(); ++index) {
    const Register input = builder.read(index, type.is_wide());
    inputs.push_back(flushes ? apply(builder, "ftz", format, input) : input);
  }
  Register result = compute_rounded(builder, text_of("{}.{}", name, format), inputs, rounding);
  if (flushes) result = apply(builder, "ftz", format, result);
  if (mnemonic.take("sat")) result = apply(builder, "sat", format, result);
  builder.assign(result);
}

void lower_convert(Builder& builder, ptx::Mnemonic& mnemonic) {
  builder.expect_operands(2);
  const ptx::Type& to = builder.type(mnemonic, 0);
  const ptx::Type& from = builder.type(mnemonic, 1);
  const bool saturates = mnemonic.take("sat");
  if (!to.is_float() && !from.is_float()) {
    convert_integer(builder, to, from, saturates);
    return;
  }

  const bool flushes = mnemonic.take("ftz");
  Register value = builder.read(1, from.is_wide());
  std::string format(from.name);
  if (flushes && format == "f32") value = apply(builder, "ftz", format, value);
  if (from.bits < 32) {
    value = from.is_float() ? builder.compute("cvt.f32.f16", {value})
                            : extend(builder, value, from.bits, from.is_signed());
    format = from.is_float() ? "f32" : "s32";
  }
  const std::string_view to_whole = mnemonic.take_any({"rni", "rzi", "rmi", "rpi"});
  // Conversions to integers truncate anyway.
  if (!to_whole.empty() && (to.is_float() || to_whole != "rzi"))
    value = apply(builder, to_whole, format, value);
  if (!to.is_float()) {
    if (to_whole.empty()) builder.fail("needs an integer rounding modifier");
    convert_to_integer(builder, to, value, format);
    return;
  }

  const std::optional<Rounding> rounding = take_rounding(mnemonic);
  if (!rounding && (!from.is_float() || to.bits < from.bits))
    builder.fail("needs a rounding modifier");
  value = convert_to_float(builder, to.name, value, format, rounding.value_or(Rounding::kNearest));
  if (flushes && to.name == "f32") value = apply(builder, "ftz", to.name, value);
  builder.assign(saturates ? apply(builder, "sat", to.name, value) : value);
}

// setp and set.
void lower_compare(Builder& builder, ptx::Mnemonic& mnemonic) {
  const bool gives_number = mnemonic.opcode == "set";
  const Register holds = compare(builder, mnemonic, builder.type(mnemonic, gives_number ? 1 : 0));
  const std::string_view logic = mnemonic.take_any({"and", "or", "xor"});
  builder.expect_operands(logic.empty() ? 3 : 4);
  const auto combine = [&](Register value) {
    return logic.empty() ? value
                         : builder.compute(text_of("{}.b32", logic), {value, builder.read(3)});
  };
  const ptx::Operand& to = builder.operand(0);
  const Register result = combine(holds);
  if (to.kind == ptx::Operand::Kind::kPair) {
    builder.assign(to.elements[1], combine(builder.compute("not.b32", {holds})));
    builder.assign(to.elements[0], result);
  } else if (gives_number && builder.type(mnemonic).is_float()) {
    const uint32_t one = builder.type(mnemonic).bits == 16 ? 0x3C00 : 0x3F800000;
    builder.assign(builder.compute("and.b32", {result, builder.constant(one)}));
  } else {
    builder.assign(result);
  }
}

}  // namespace oldflame::emulator
