#include "ops/fuser/numbers.hpp"

#include <algorithm>
#include <bit>

#include "ops/core/layout.hpp"

namespace oldflame::ops::fuser {
namespace {

std::string_view type_name(Form form) {
  constexpr auto kNames = std::to_array<std::string_view>({"f32", "f64", "s64", "s32"});
  return kNames.at(static_cast<size_t>(form));
}

std::string literal(Form form, Number number) {
  if (form == Form::kF32) {
    return fmt::format("0f{:08X}", std::bit_cast<uint32_t>(static_cast<float>(number.real())));
  }
  if (form == Form::kF64) return fmt::format("0d{:016X}", std::bit_cast<uint64_t>(number.real()));
  return fmt::format("0x{:X}", static_cast<uint64_t>(number.whole()));
}

int size_of(DType type) { return static_cast<int>(layout::bytes_of(type)); }

// In the high half of a word, as narrow_to_bfloat() rounds it.
Register rounded_to_bfloat(Ptx& ptx, const Register& x) {
  const Register odd = ptx.word("and.b32", ptx.word("shr.u32", x, 16), 1);
  const Register rounded = ptx.word("add.u32", ptx.word("add.u32", x, 0x7FFF), odd);
  const Register quiet = ptx.word("or.b32", x, 0x400000);
  return ptx.word("selp.b32", quiet, rounded, ptx.test("setp.nan.f32", x, x));
}

// An element's bits, which are the low ones of the register but for BF16's.
Register encode(Ptx& ptx, const Value& value, DType type) {
  if (type == DType::kF64) return convert(ptx, value, Form::kF64).in;
  if (is_float(type)) {
    Register single = convert(ptx, value, Form::kF32).in;
    if (type == DType::kF32) return single;
    if (type == DType::kBF16) return rounded_to_bfloat(ptx, single);
    return ptx.word("cvt.u32.u16", ptx.compute(Bits::k16, "cvt.rn.f16.f32", single));
  }
  if (type == DType::kBool || (value.form == Form::kPredicate && type != DType::kI64)) {
    return ptx.word("selp.b32", 1, 0, convert(ptx, value, Form::kPredicate).in);
  }
  if (value.form == Form::kI32 && type != DType::kI64) return value.in;
  const Register whole = convert(ptx, value, Form::kI64).in;
  return type == DType::kI64 ? whole : ptx.word("cvt.u32.u64", whole);
}

int first_byte_of_encoded(DType type) { return type == DType::kBF16 ? 2 : 0; }

// The element that starts at this byte of the register.
Value decode(Ptx& ptx, const Register& bits, int byte, DType type) {
  switch (type) {
    case DType::kF32: return {bits, Form::kF32};
    case DType::kF64: return {bits, Form::kF64};
    case DType::kI64: return {bits, Form::kI64};
    case DType::kI32: return {bits, Form::kI32};
    case DType::kU32: return {ptx.pair("cvt.u64.u32", bits), Form::kI64};
    case DType::kBF16:
      return {byte == 0 ? ptx.word("shl.b32", bits, 16) : ptx.word("and.b32", bits, "0xFFFF0000")};
    case DType::kF16: {
      const Register low = ptx.fresh(Bits::k16), high = ptx.fresh(Bits::k16);
      ptx.emit("mov.b32", fmt::format("{{{}, {}}}", low, high), bits);
      return {ptx.word("cvt.f32.f16", byte == 0 ? low : high)};
    }
    case DType::kBool:
      return {ptx.test("setp.ne.b32", ptx.word("and.b32", bits, 0xFFU << 8 * byte), 0),
              Form::kPredicate};
    default: {
      const bool is_signed = type == DType::kI8 || type == DType::kI16;
      return {ptx.word(is_signed ? "bfe.s32" : "bfe.u32", bits, 8 * byte, 8 * size_of(type)),
              Form::kI32};
    }
  }
}

// Calls move(suffix, memory, registers) for each piece of up to 16 bytes.
template <typename Move>
void for_each_transfer(const Stored& stored, const Register& address, Move move) {
  const int bytes = stored.count * size_of(stored.type);
  const int unit = size_of(stored.type) == 8 ? 8 : std::min(bytes, 4);
  const int count = std::min(bytes, 16) / unit;
  for (int first = 0; first < std::ssize(stored.registers); first += count) {
    const auto piece = std::span(stored.registers).subspan(first, count);
    move(count == 1 ? fmt::format(".u{}", 8 * unit) : fmt::format(".v{}.u{}", count, 8 * unit),
         fmt::format("[{}+{}]", address, first * unit),
         count == 1 ? piece[0] : fmt::format("{{{}}}", fmt::join(piece, ", ")));
  }
}

}  // namespace

Form arithmetic_form(DType type) {
  return is_float(type) ? Form::kF32 : type == DType::kF64 ? Form::kF64 : Form::kI64;
}

Value constant(Ptx& ptx, Form form, Number number) {
  return {ptx.compute(bits_in(form), fmt::format("mov.{}", type_name(form)), literal(form, number)),
          form};
}

Value convert(Ptx& ptx, const Value& value, Form form) {
  if (value.form == form) return value;
  if (value.form == Form::kPredicate) {
    return {ptx.compute(bits_in(form), fmt::format("selp.{}", type_name(form)), literal(form, 1),
                        literal(form, 0), value.in),
            form};
  }
  const bool from_real = value.form <= Form::kF64;
  const std::string_view from = type_name(value.form);
  if (form == Form::kPredicate) {
    const std::string opcode = fmt::format("setp.{}.{}", from_real ? "neu" : "ne", from);
    return {ptx.test(opcode, value.in, literal(value.form, 0)), form};
  }
  std::string_view rounding = form == Form::kF64 && from_real ? "" : ".rn";
  if (form == Form::kI64) rounding = from_real ? ".rzi" : "";
  const std::string opcode = fmt::format("cvt{}.{}.{}", rounding, type_name(form), from);
  return {ptx.compute(bits_in(form), opcode, value.in), form};
}

Value cast(Ptx& ptx, const Value& value, DType type) {
  if (type == DType::kBool || (value.form == Form::kPredicate && !is_real(type))) {
    return convert(ptx, value, Form::kPredicate);
  }
  if (value.form == Form::kI32 && type == DType::kI64) return value;
  return decode(ptx, encode(ptx, value, type), first_byte_of_encoded(type), type);
}

Stored load(Ptx& ptx, std::string_view opcode, const Register& predicate, const Register& address,
            DType type, int count) {
  const bool is_wide = size_of(type) == 8;
  Stored stored = {type, count, {}};
  for (int byte = 0; byte < count * size_of(type); byte += is_wide ? 8 : 4) {
    stored.registers.push_back(ptx.fresh(is_wide ? Bits::k64 : Bits::k32));
    if (!predicate.empty()) ptx.emit(is_wide ? "mov.b64" : "mov.b32", stored.registers.back(), 0);
  }
  for_each_transfer(stored, address,
                    [&](const auto& suffix, const auto& memory, const auto& registers) {
                      ptx.emit_if(predicate, std::string(opcode) + suffix, registers, memory);
                    });
  return stored;
}

Lanes unpack(Ptx& ptx, const Stored& stored) {
  const int size = size_of(stored.type), unit = std::max(size, 4);
  Lanes lanes;
  for (int byte = 0; byte < stored.count * size; byte += size) {
    lanes.push_back(decode(ptx, stored.registers[byte / unit], byte % unit, stored.type));
  }
  return lanes;
}

void store(Ptx& ptx, const Register& predicate, const Register& address, DType type,
           std::span<const Value> values) {
  Stored stored = {type, static_cast<int>(values.size()), {}};
  const int size = size_of(type), from = first_byte_of_encoded(type);
  for (int i = 0; i < stored.count; ++i) {
    Register bits = encode(ptx, values[i], type);
    const int byte = i * size % 4;
    if (byte == 0) {
      if (stored.count == 1 && from != 0) bits = ptx.word("shr.u32", bits, 8 * from);
      stored.registers.push_back(std::move(bits));
      continue;
    }
    // Keeps the bytes so far, and puts this element's after them.
    int selector = 0;
    for (int k = 0; k < byte + size; ++k)
      selector |= (from + (k < byte ? k : 4 + k - byte)) << 4 * k;
    stored.registers.back() = ptx.word("prmt.b32", stored.registers.back(), bits, selector);
  }
  for_each_transfer(stored, address,
                    [&](const auto& suffix, const auto& memory, const auto& registers) {
                      ptx.emit_if(predicate, "st.global" + suffix, memory, registers);
                    });
}

}  // namespace oldflame::ops::fuser
