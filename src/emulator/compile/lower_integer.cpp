// Integer arithmetic, logic and moves. 16-bit instructions use the 32-bit operations.
#include <bit>
#include <string>

#include "emulator/compile/lower.hpp"

namespace oldflame::emulator {
namespace {

// "s32", "u32", "s64" or "u64".
std::string word_type(const ptx::Type& type) {
  return std::string(type.is_signed() ? "s" : "u") + (type.is_wide() ? "64" : "32");
}

Register read_extended(Builder& builder, size_t index, const ptx::Type& type) {
  return extend(builder, builder.read(index, type.is_wide()), type.bits, type.is_signed());
}

Register shift_word(Builder& builder, std::string_view name, Register word, uint32_t count) {
  return count == 0 ? word : builder.compute(name, {word, builder.constant(count)});
}

// Working on words lets an unused half be dropped. `count` is below 64.
Register shift_wide(Builder& builder, Register value, uint32_t count, bool left, bool is_signed) {
  const std::string_view right = is_signed ? "shr.s32" : "shr.u32";
  const Register low = value.low_word();
  const Register high = value.high_word();
  if (count < 32) {
    const Register crossing = builder.compute(left ? "shf.l.wrap.b32" : "shf.r.wrap.b32",
                                              {low, high, builder.constant(count)});
    if (left) return {shift_word(builder, "shl.b32", low, count).low, crossing.low};
    return {crossing.low, shift_word(builder, right, high, count).low};
  }
  const Value zero = builder.constant(0).low;
  if (left) return {zero, shift_word(builder, "shl.b32", low, count - 32).low};
  return {shift_word(builder, right, high, count - 32).low,
          is_signed ? shift_word(builder, right, high, 31).low : zero};
}

Register multiply(Builder& builder, const ptx::Mnemonic& mnemonic, std::string_view part) {
  const ptx::Type& type = builder.type(mnemonic);
  if (mnemonic.opcode.ends_with("24")) {
    return builder.compute(text_of("mul24.{}.{}", part, type.name),
                           {builder.read(1), builder.read(2)});
  }
  if (part == "lo") {
    return builder.compute(type.is_wide() ? "mul.lo.b64" : "mul.lo.b32",
                           {builder.read(1, type.is_wide()), builder.read(2, type.is_wide())});
  }
  const Register a = read_extended(builder, 1, type);
  const Register b = read_extended(builder, 2, type);
  if (type.bits == 16) {
    return shift_word(builder, "shr.u32", builder.compute("mul.lo.b32", {a, b}),
                      part == "hi" ? 16 : 0);
  }
  const uint64_t factor = builder.constant_bits(b).value_or(0);
  if (part == "wide" && type.bits == 32 && std::has_single_bit(factor) && factor < 1U << 31U) {
    const uint32_t count = std::countr_zero(factor);
    return {shift_word(builder, "shl.b32", a, count).low,
            shift_word(builder, "shr." + word_type(type), a, 32 - count).low};
  }
  return builder.compute(text_of("mul.{}.{}", part, type.name), {a, b});
}

Register pack(Builder& builder, const ptx::Type& type, const std::vector<ptx::Operand>& parts) {
  const auto part = [&](size_t index) { return builder.read(parts[index], false); };
  const auto pair = [&](size_t first) {
    return builder.compute("pack.b16", {part(first), part(first + 1)}).low;
  };
  if (type.bits == 64 && parts.size() == 2) return {part(0).low, part(1).low};
  if (type.bits == 64 && parts.size() == 4) return {pair(0), pair(2)};
  if (type.bits == 32 && parts.size() == 2) return {pair(0)};
  if (static_cast<size_t>(type.bits) != 8 * parts.size() || type.is_wide()) builder.unsupported();
  Register word = part(0);
  for (size_t byte = 1; byte < parts.size(); ++byte) {
    word = builder.compute("bfi.b32",
                           {part(byte), word, builder.constant(8 * byte), builder.constant(8)});
  }
  return word;
}

void unpack(Builder& builder, const ptx::Type& type, const std::vector<ptx::Operand>& parts) {
  const Register whole = builder.read(1, type.is_wide());
  const uint32_t bits = type.bits / parts.size();
  if (bits < 8 || (parts.size() != 2 && parts.size() != 4)) builder.unsupported();
  for (uint32_t i = 0; i < parts.size(); ++i) {
    const Register word = i * bits < 32 ? whole.low_word() : whole.high_word();
    builder.assign(parts[i], shift_word(builder, "shr.u32", word, i * bits % 32));
  }
}

}  // namespace

Register extend(Builder& builder, Register word, int bits, bool is_signed) {
  if (bits >= 32) return word;
  if (is_signed) return builder.compute(bits == 8 ? "extend.s8" : "extend.s16", {word});
  const uint32_t mask = (1U << bits) - 1;
  if (const auto known = builder.constant_bits(word)) return builder.constant(*known & mask);
  return builder.compute("and.b32", {word, builder.constant(mask)});
}

Register widen(Builder& builder, Register word, bool is_signed) {
  return {word.low,
          (is_signed ? shift_word(builder, "shr.s32", word, 31) : builder.constant(0)).low};
}

// Instructions that are one operation of much the same name.
void lower_integer(Builder& builder, ptx::Mnemonic& mnemonic) {
  const ptx::Type& type = builder.type(mnemonic);
  std::string name(mnemonic.opcode);
  for (const std::string_view modifier : mnemonic.modifiers) name += text_of(".{}", modifier);
  mnemonic.modifiers.clear();
  const Operation* signless = find_operation(name + (type.is_wide() ? ".b64" : ".b32"));
  name += "." + word_type(type);
  if (mnemonic.types.size() > 1) name += text_of(".{}", mnemonic.types[1].name);
  const Operation* operation = signless != nullptr ? signless : &builder.operation(name);

  std::vector<Register> inputs;
  for (size_t index = 1; index < builder.operand_count() && index < 8; ++index) {
    const Register input = builder.read(index, (operation->wide_inputs >> (index - 1) & 1U) != 0);
    inputs.push_back(signless != nullptr ? input
                                         : extend(builder, input, type.bits, type.is_signed()));
  }
  if (mnemonic.opcode == "prmt" && builder.constant_bits(builder.read(3))) {
    operation = &builder.operation("prmt.constant");
  }
  builder.assign(builder.compute(*operation, inputs));
}

// Instructions that treat each word alone: and, or, xor, not, selp and lop3.
void lower_bitwise(Builder& builder, ptx::Mnemonic& mnemonic) {
  const ptx::Type& type = builder.type(mnemonic);
  if (mnemonic.opcode == "lop3") {
    builder.expect_operands(5);
    const std::optional<uint64_t> table = builder.constant_bits(builder.read(4));
    if (!table) builder.fail("the truth table must be a number");
    builder.assign(
        builder.compute("lop3", {builder.read(1), builder.read(2), builder.read(3)}, *table));
    return;
  }
  std::vector<Register> low;
  std::vector<Register> high;
  for (size_t index = 1; index < builder.operand_count(); ++index) {
    const bool is_predicate = type.bits == 1 || index == 3;
    Register input = builder.read(index, type.is_wide() && !is_predicate);
    if (is_predicate && builder.constant_bits(input).value_or(0) != 0)
      input = builder.constant(~0U);
    low.push_back(input.low_word());
    high.push_back(is_predicate ? input : input.high_word());
  }
  const Operation& operation = builder.operation(text_of("{}.b32", mnemonic.opcode));
  builder.assign({builder.compute(operation, low).low,
                  type.is_wide() ? builder.compute(operation, high).low : kNoValue});
}

void lower_shift(Builder& builder, ptx::Mnemonic& mnemonic) {
  builder.expect_operands(3);
  const ptx::Type& type = builder.type(mnemonic);
  const bool left = mnemonic.opcode == "shl";
  const Register value = left ? builder.read(1, type.is_wide()) : read_extended(builder, 1, type);
  const Register count = builder.read(2);
  if (const uint64_t known = builder.constant_bits(count).value_or(64);
      type.is_wide() && known < 64) {
    builder.assign(shift_wide(builder, value, known, left, type.is_signed()));
  } else if (left) {
    builder.assign(builder.compute(type.is_wide() ? "shl.b64" : "shl.b32", {value, count}));
  } else {
    builder.assign(builder.compute("shr." + word_type(type), {value, count}));
  }
}

// mul, mad, mul24 and mad24.
void lower_multiply(Builder& builder, ptx::Mnemonic& mnemonic) {
  const bool adds = mnemonic.opcode.starts_with("mad");
  builder.expect_operands(adds ? 4 : 3);
  const std::string_view part = mnemonic.take_any({"lo", "hi", "wide"});
  if (part.empty()) builder.fail("needs .lo, .hi or .wide");
  if (mnemonic.opcode == "mad" && part == "lo" && !builder.type(mnemonic).is_wide()) {
    builder.assign(
        builder.compute("mad.lo.b32", {builder.read(1), builder.read(2), builder.read(3)}));
    return;
  }
  Register result = multiply(builder, mnemonic, part);
  if (adds) {
    result = builder.compute(result.is_wide() ? "add.b64" : "add.b32",
                             {result, builder.read(3, result.is_wide())});
  }
  builder.assign(result);
}

void lower_move(Builder& builder, ptx::Mnemonic& mnemonic) {
  builder.expect_operands(2);
  const ptx::Type& type = builder.type(mnemonic);
  if (builder.operand(0).kind == ptx::Operand::Kind::kVector) {
    unpack(builder, type, builder.operand(0).elements);
  } else if (builder.operand(1).kind == ptx::Operand::Kind::kVector) {
    builder.assign(pack(builder, type, builder.operand(1).elements));
  } else {
    const Register value = builder.read(1, type.is_wide());
    const bool is_true = type.bits == 1 && builder.constant_bits(value).value_or(0) != 0;
    builder.assign(is_true ? builder.constant(~0U) : value);
  }
}

}  // namespace oldflame::emulator
