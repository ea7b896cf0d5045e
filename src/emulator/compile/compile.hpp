// Turns one kernel of a module into a Program.
#pragma once

#include <memory>

#include "emulator/compile/symbols.hpp"
#include "emulator/execute/program.hpp"
#include "emulator/ptx/outline.hpp"

namespace oldflame::emulator {

// Refuses a module that has an opcode the emulator does not know.
void check_opcodes(const ptx::Outline& outline);

// `globals` has the addresses of the module's .global and .const variables.
std::shared_ptr<const Program> compile(const ptx::Outline& outline, const ptx::Entry& entry,
                                       const Symbols& globals);

}  // namespace oldflame::emulator
