#include "emulator/compile/symbols.hpp"

#include <algorithm>

#include "emulator/error.hpp"
#include "emulator/execute/warp.hpp"

namespace oldflame::emulator {
namespace {

constexpr uint32_t kSharedGapBytes = 256;
constexpr uint32_t kMaxLocalBytes = 512 * 1024;
constexpr uint32_t kWidestAccess = 16;

bool mentions(const ptx::Body& body, std::string_view name) {
  return std::ranges::any_of(body.statements, [&](const ptx::Statement& statement) {
    return std::ranges::count(statement.operands, name, &ptx::Operand::name) != 0;
  });
}

// Beyond a gap after `end`, and aligned no better than declared, so that relying on more shows.
uint32_t place_after(uint32_t end, uint32_t alignment) {
  return ptx::round_up(end + kSharedGapBytes, std::max(2 * alignment, kWidestAccess)) + alignment;
}

}  // namespace

Symbols lay_out_symbols(const ptx::Outline& outline, const ptx::Entry& entry, const ptx::Body& body,
                        Symbols globals, Program& program) {
  Symbols symbols = std::move(globals);
  for (const ptx::Parameter& parameter : entry.parameters)
    symbols[parameter.name] = generic_address(Space::kParameter, parameter.offset);

  std::vector<const ptx::Variable*> variables;
  for (const ptx::Variable& variable : outline.variables) {
    if (variable.space == ".shared" && mentions(body, variable.name))
      variables.push_back(&variable);
  }
  for (const ptx::Variable& variable : body.variables) variables.push_back(&variable);

  uint32_t shared_end = 0;
  std::vector<std::string_view> dynamic;
  for (const ptx::Variable* variable : variables) {
    if (variable->space == ".local") {
      const uint32_t offset = ptx::round_up(program.local_bytes, variable->alignment);
      symbols[variable->name] = generic_address(Space::kLocal, offset);
      program.local_bytes = offset + variable->bytes;
      if (program.local_bytes > kMaxLocalBytes)
        refuse_ptx(entry.body_line, "too much local memory");
    } else if (variable->bytes == 0) {
      dynamic.push_back(variable->name);
    } else {
      const uint32_t offset = place_after(shared_end, variable->alignment);
      symbols[variable->name] = generic_address(Space::kShared, offset);
      shared_end = offset + variable->bytes;
      program.shared_variables.push_back({std::string(variable->name), offset, variable->bytes});
      program.static_shared_bytes =
          ptx::round_up(program.static_shared_bytes, variable->alignment) + variable->bytes;
      if (program.static_shared_bytes > kMaxSharedBytes) {
        refuse_ptx(entry.body_line, "{} uses too much shared data", entry.name);
      }
    }
  }
  program.dynamic_shared_offset = place_after(shared_end, kWidestAccess);
  for (const std::string_view name : dynamic) {
    symbols[name] = generic_address(Space::kShared, program.dynamic_shared_offset);
  }
  return symbols;
}

}  // namespace oldflame::emulator
