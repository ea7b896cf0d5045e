// The pieces of PTX that modules and kernel bodies have in common: types, operands and variables.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "emulator/ptx/lexer.hpp"

namespace oldflame::emulator::ptx {

struct Type {
  std::string_view name;  // without the dot
  int bits;

  [[nodiscard]] bool is_float() const { return name.front() == 'f'; }
  [[nodiscard]] bool is_signed() const { return name.front() == 's'; }
  [[nodiscard]] bool is_wide() const { return bits == 64; }
};

std::optional<Type> find_type(std::string_view name);
// Reads a type directive such as ".b32".
Type parse_type(Lexer& lexer);

struct Operand {
  enum class Kind : uint8_t {
    kName,     // register, variable or label, plus `value`
    kBits,     // integer or 0f literal
    kDouble,   // 0d or decimal literal; `value` holds its bits
    kAddress,  // [name + value]; the name may be empty
    kVector,   // {a, b}
    kPair,     // a|b
  };
  Kind kind = Kind::kName;
  bool negated = false;
  std::string_view name;
  uint64_t value = 0;
  std::vector<Operand> elements;
};

Operand parse_operand(Lexer& lexer);
// The bits of a literal as an operand of 32 bits or fewer, or of 64.
uint64_t literal_bits(const Operand& literal, bool wide);

struct Variable {
  std::string_view space;  // ".shared", ".param", ...
  std::string_view name;
  uint32_t alignment = 1;
  uint32_t bytes = 0;            // 0 for dynamic shared memory
  std::vector<uint8_t> initial;  // the rest is zero
};

// Reads from the state space up to the closing punctuation, which it leaves.
Variable parse_variable(Lexer& lexer);

template <typename T>
constexpr T round_up(T value, T unit) {
  return (value + unit - 1) / unit * unit;
}

}  // namespace oldflame::emulator::ptx
