// The statements and declarations of one kernel.
#pragma once

#include <optional>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "emulator/ptx/outline.hpp"
#include "emulator/ptx/syntax.hpp"

namespace oldflame::emulator::ptx {

struct Statement {
  int line;
  size_t scope;
  std::optional<Operand> guard;
  std::string_view mnemonic;
  std::vector<Operand> operands;
};

struct RegisterSet {
  std::string_view name;
  uint32_t count;  // the n of name<n>, or 0 for a single register
  uint32_t first;  // registers are numbered through the whole kernel
  int bits;
};

// A pair of braces. Inline assembly repeats the same names in many of them.
struct Scope {
  size_t parent;  // the outermost scope, number 0, is its own parent
  std::vector<RegisterSet> registers;
  std::unordered_map<std::string_view, size_t> labels;  // to the statement that follows
  std::unordered_map<std::string_view, std::vector<std::string_view>> branch_tables;
};

struct Body {
  std::vector<Scope> scopes;
  std::vector<Variable> variables;
  std::vector<Statement> statements;
  uint32_t register_count = 0;
};

Body parse_body(const Entry& entry);

}  // namespace oldflame::emulator::ptx
