#include "emulator/ptx/lexer.hpp"

#include <algorithm>
#include <charconv>

#include "emulator/error.hpp"

namespace oldflame::emulator::ptx {
namespace {

constexpr bool is_word_character(char c) {
  return (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') || c == '.' || c == '%' || c == '_' ||
         c == '$' || (c >= 'A' && c <= 'Z');
}

}  // namespace

Lexer::Lexer(std::string_view text, int first_line) : rest_(text), line_(first_line) { advance(); }

std::string_view Lexer::next() {
  if (token_.empty()) refuse_ptx(line_, "the text ends too early");
  const std::string_view token = token_;
  advance();
  return token;
}

void Lexer::expect(std::string_view token) {
  if (!accept(token)) refuse_ptx(line_, "expected '{}' but found '{}'", token, token_);
}

bool Lexer::accept(std::string_view token) {
  if (token_ != token) return false;
  advance();
  return true;
}

uint64_t Lexer::integer() {
  const bool negative = accept("-");
  std::string_view digits = token_;
  if (digits.ends_with('U')) digits.remove_suffix(1);
  int base = digits.starts_with('0') ? 8 : 10;
  if (digits.starts_with("0x") || digits.starts_with("0X")) base = 16;
  if (digits.starts_with("0b") || digits.starts_with("0B")) base = 2;
  if (base == 16 || base == 2) digits.remove_prefix(2);
  uint64_t value = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value, base);
  if (error != std::errc() || end != digits.end())
    refuse_ptx(line_, "'{}' is not an integer", token_);
  advance();
  return negative ? -value : value;
}

void Lexer::skip_statement() {
  if (accept(";")) return;
  while (!rest_.empty() && rest_.front() != ';') {
    if (rest_.front() == '/' && skip_comment()) continue;
    if (rest_.front() == '\n') ++line_;
    rest_.remove_prefix(1);
  }
  advance();
  expect(";");
}

bool Lexer::skip_comment() {
  size_t end = 0;
  if (rest_.starts_with("//")) {
    end = std::min(rest_.find('\n'), rest_.size());
  } else if (rest_.starts_with("/*")) {
    end = std::min(rest_.find("*/", 2), rest_.size() - 2) + 2;
    line_ += static_cast<int>(std::ranges::count(rest_.substr(0, end), '\n'));
  }
  rest_.remove_prefix(end);
  return end != 0;
}

void Lexer::advance() {
  while (!rest_.empty()) {
    const char c = rest_.front();
    if (c == '/' && skip_comment()) continue;
    if (c != ' ' && c != '\t' && c != '\n' && c != '\r') break;
    if (c == '\n') ++line_;
    rest_.remove_prefix(1);
  }
  size_t length = 0;
  while (length < rest_.size() && is_word_character(rest_[length])) ++length;
  if (rest_.starts_with('"')) length = std::min(rest_.find('"', 1), rest_.size() - 1) + 1;
  token_ = rest_.substr(0, std::max<size_t>(length, 1));
  rest_.remove_prefix(token_.size());
}

}  // namespace oldflame::emulator::ptx
