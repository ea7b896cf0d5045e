#include "emulator/ptx/body.hpp"

#include "emulator/error.hpp"

namespace oldflame::emulator::ptx {
namespace {

constexpr uint64_t kMaxRegisters = uint64_t{1} << 22U;

void parse_registers(Lexer& lexer, Body& body, Scope& scope) {
  const int bits = parse_type(lexer).bits;
  do {
    const std::string_view name = lexer.next();
    uint64_t count = 0;
    if (lexer.accept("<")) {
      count = lexer.integer();
      lexer.expect(">");
    }
    if (count >= kMaxRegisters - body.register_count)
      refuse_ptx(lexer.line(), "too many registers");
    scope.registers.push_back({name, static_cast<uint32_t>(count), body.register_count, bits});
    body.register_count += count + 1;
  } while (lexer.accept(","));
  lexer.expect(";");
}

void parse_label(Lexer& lexer, std::string_view name, size_t statement, Scope& scope) {
  if (lexer.accept(".branchtargets")) {
    do {
      scope.branch_tables[name].push_back(lexer.next());
    } while (lexer.accept(","));
    lexer.expect(";");
  } else if (!scope.labels.emplace(name, statement).second) {
    refuse_ptx(lexer.line(), "label '{}' is defined twice", name);
  }
}

void parse_statement(Lexer& lexer, Body& body, size_t scope) {
  Statement statement{lexer.line(), scope};
  if (lexer.accept("@")) {
    const bool negated = lexer.accept("!");
    statement.guard = Operand{.negated = negated, .name = lexer.next()};
  }
  statement.mnemonic = lexer.next();
  if (lexer.accept(":")) {
    parse_label(lexer, statement.mnemonic, body.statements.size(), body.scopes[scope]);
    return;
  }
  if (lexer.peek() != ";") {
    statement.operands.reserve(4);
    do {
      statement.operands.push_back(parse_operand(lexer));
    } while (lexer.accept(","));
  }
  lexer.expect(";");
  body.statements.push_back(std::move(statement));
}

}  // namespace

Body parse_body(const Entry& entry) {
  Lexer lexer(entry.body, entry.body_line);
  Body body;
  size_t scope = 0;
  while (!lexer.peek().empty()) {
    if (lexer.accept("{")) {
      body.scopes.push_back({scope});
      scope = body.scopes.size() - 1;
    } else if (lexer.accept("}")) {
      scope = body.scopes[scope].parent;
    } else if (lexer.accept(".reg")) {
      parse_registers(lexer, body, body.scopes[scope]);
    } else if (lexer.peek() == ".shared" || lexer.peek() == ".local") {
      body.variables.push_back(parse_variable(lexer));
      lexer.expect(";");
    } else if (lexer.peek() == ".pragma" || lexer.peek() == ";") {
      lexer.skip_statement();
    } else {
      parse_statement(lexer, body, scope);
    }
  }
  return body;
}

}  // namespace oldflame::emulator::ptx
