// Splits PTX text into words and punctuation.
#pragma once

#include <cstdint>
#include <string_view>

namespace oldflame::emulator::ptx {

// A word keeps its dots, so "ld.global.b32", ".reg", "%tid.x" and "6.4" are one token each.
class Lexer {
 public:
  explicit Lexer(std::string_view text, int first_line = 1);

  // Empty at the end of the text.
  [[nodiscard]] std::string_view peek() const { return token_; }
  [[nodiscard]] int line() const { return line_; }

  // These refuse the PTX if the text has ended or holds something else.
  std::string_view next();
  void expect(std::string_view token);
  uint64_t integer();

  bool accept(std::string_view token);
  // Moves past the next semicolon, much faster than token by token.
  void skip_statement();

 private:
  void advance();
  bool skip_comment();

  std::string_view rest_;
  std::string_view token_;
  int line_;
};

}  // namespace oldflame::emulator::ptx
