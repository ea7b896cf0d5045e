#include "emulator/ptx/syntax.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>

#include "emulator/error.hpp"

namespace oldflame::emulator::ptx {
namespace {

constexpr auto kTypes = std::to_array<Type>({
    {"b32", 32},
    {"f32", 32},
    {"s32", 32},
    {"u32", 32},
    {"b64", 64},
    {"s64", 64},
    {"u64", 64},
    {"f64", 64},
    {"b16", 16},
    {"s16", 16},
    {"u16", 16},
    {"f16", 16},
    {"b8", 8},
    {"s8", 8},
    {"u8", 8},
    {"pred", 1},
    {"f16x2", 32},
});

constexpr uint64_t kMaxVariableBytes = uint64_t{1} << 28U;

bool is_number(std::string_view token) {
  return !token.empty() && token.front() >= '0' && token.front() <= '9';
}

Operand parse_literal(Lexer& lexer) {
  const bool negative = lexer.accept("-");
  const std::string_view token = lexer.peek();
  const bool single = token.starts_with("0f") || token.starts_with("0F");
  Operand literal{single ? Operand::Kind::kBits : Operand::Kind::kDouble};
  const char* end = nullptr;
  if (single || token.starts_with("0d") || token.starts_with("0D")) {
    end = std::from_chars(token.begin() + 2, token.end(), literal.value, 16).ptr;
  } else if (token.find('.') != std::string_view::npos) {
    double value = 0;
    end = std::from_chars(token.begin(), token.end(), value).ptr;
    literal.value = std::bit_cast<uint64_t>(value);
  } else {
    const uint64_t value = lexer.integer();
    return {.kind = Operand::Kind::kBits, .value = negative ? -value : value};
  }
  if (end != token.end()) refuse_ptx(lexer.line(), "'{}' is not a number", token);
  lexer.next();
  if (negative) literal.value ^= uint64_t{1} << (single ? 31U : 63U);
  return literal;
}

Operand parse_scalar(Lexer& lexer) {
  if (lexer.peek() == "-" || is_number(lexer.peek())) return parse_literal(lexer);
  Operand operand;
  operand.negated = lexer.accept("!");
  operand.name = lexer.next();
  if (lexer.accept("+") || lexer.peek() == "-") operand.value = lexer.integer();
  return operand;
}

void parse_initialiser(Lexer& lexer, const Type& type, std::vector<uint8_t>& bytes) {
  int depth = 0;
  do {
    while (lexer.accept("{")) ++depth;
    const uint64_t value = literal_bits(parse_literal(lexer), type.is_wide());
    for (int bit = 0; bit < type.bits; bit += 8)
      bytes.push_back(static_cast<uint8_t>(value >> bit));
    while (depth > 0 && lexer.accept("}")) --depth;
  } while (depth > 0 && lexer.accept(","));
}

}  // namespace

std::optional<Type> find_type(std::string_view name) {
  const auto* found = std::ranges::find(kTypes, name, &Type::name);
  return found == kTypes.end() ? std::nullopt : std::optional(*found);
}

Type parse_type(Lexer& lexer) {
  const std::string_view token = lexer.next();
  const std::optional<Type> type = find_type(token.substr(1));
  if (!type) refuse_ptx(lexer.line(), "'{}' is not a type", token);
  return *type;
}

Operand parse_operand(Lexer& lexer) {
  if (lexer.accept("{")) {
    Operand vector{Operand::Kind::kVector};
    do {
      vector.elements.push_back(parse_scalar(lexer));
    } while (lexer.accept(","));
    lexer.expect("}");
    return vector;
  }
  const bool is_address = lexer.accept("[");
  Operand operand = parse_scalar(lexer);
  if (is_address) {
    operand.kind = Operand::Kind::kAddress;
    lexer.expect("]");
  } else if (lexer.accept("|")) {
    return {.kind = Operand::Kind::kPair, .elements = {operand, parse_scalar(lexer)}};
  }
  return operand;
}

uint64_t literal_bits(const Operand& literal, bool wide) {
  if (literal.kind != Operand::Kind::kDouble || wide) return literal.value;
  return std::bit_cast<uint32_t>(static_cast<float>(std::bit_cast<double>(literal.value)));
}

Variable parse_variable(Lexer& lexer) {
  Variable variable{.space = lexer.next()};
  const uint64_t alignment = lexer.accept(".align") ? lexer.integer() : 0;
  const Type type = parse_type(lexer);
  // A pointer parameter may describe what it points to, which does not affect its own layout.
  while (lexer.peek().starts_with('.')) {
    if (lexer.next().ends_with(".align")) lexer.integer();
  }
  variable.name = lexer.next();
  uint64_t bytes = (type.bits + 7) / 8;
  variable.alignment = static_cast<uint32_t>(std::max(alignment, bytes));
  while (lexer.accept("[")) {
    bytes *= lexer.peek() == "]" ? 0 : std::min(lexer.integer(), kMaxVariableBytes + 1);
    lexer.expect("]");
    if (bytes > kMaxVariableBytes) refuse_ptx(lexer.line(), "'{}' is too large", variable.name);
  }
  if (!std::has_single_bit(variable.alignment) || alignment > kMaxVariableBytes) {
    refuse_ptx(lexer.line(), "'{}' has the impossible alignment {}", variable.name, alignment);
  }
  if (lexer.accept("=")) parse_initialiser(lexer, type, variable.initial);
  variable.bytes = static_cast<uint32_t>(std::max(bytes, variable.initial.size()));
  return variable;
}

}  // namespace oldflame::emulator::ptx
