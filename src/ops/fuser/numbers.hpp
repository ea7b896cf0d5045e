// PTX that converts numbers, and moves them between registers and memory.
#pragma once

#include <span>
#include <vector>

#include "ops/elementwise/pointwise.hpp"
#include "ops/fuser/ptx.hpp"

namespace oldflame::ops::fuser {

// How a register holds a number. The last two are integers that are known to be small, which
// spares conversions from 64 bits: those are slow on all these cards.
enum class Form : uint8_t { kF32, kF64, kI64, kI32, kPredicate };

// One of the first three.
Form arithmetic_form(DType type);
inline Bits bits_in(Form form) {
  if (form == Form::kPredicate) return Bits::k1;
  return form == Form::kF64 || form == Form::kI64 ? Bits::k64 : Bits::k32;
}
// The type of a tensor that holds the arithmetic's numbers as they are.
inline DType type_holding(Form form) {
  return form == Form::kF32 ? DType::kF32 : form == Form::kF64 ? DType::kF64 : DType::kI64;
}
// ".b32" or ".b64"
inline std::string untyped(std::string_view opcode, Form form) {
  return fmt::format("{}.b{}", opcode, bits_in(form) == Bits::k64 ? 64 : 32);
}

struct Value {
  Register in;
  Form form = Form::kF32;
};
// The elements of a vector, or one that stands for all of them.
using Lanes = std::vector<Value>;

inline const Value& lane_of(const Lanes& lanes, size_t lane) {
  return lanes[lanes.size() == 1 ? 0 : lane];
}

Value constant(Ptx& ptx, Form form, Number number);
// To any form but kI32.
Value convert(Ptx& ptx, const Value& value, Form form);
// What a tensor of this type would hold.
Value cast(Ptx& ptx, const Value& value, DType type);

// Adjacent elements as memory has them, in registers of 32 bits, or of 64 for a type of that size.
struct Stored {
  DType type;
  int count;
  std::vector<Register> registers;
};

// The address is aligned to all the elements, or to 16 bytes. They are 0 unless `predicate` holds.
Stored load(Ptx& ptx, std::string_view opcode, const Register& predicate, const Register& address,
            DType type, int count);
Lanes unpack(Ptx& ptx, const Stored& stored);
void store(Ptx& ptx, const Register& predicate, const Register& address, DType type,
           std::span<const Value> values);

}  // namespace oldflame::ops::fuser
