// The addresses of the variables that a kernel can name.
#pragma once

#include <cstdint>
#include <string_view>
#include <unordered_map>

#include "emulator/execute/program.hpp"
#include "emulator/ptx/body.hpp"

namespace oldflame::emulator {

using Symbols = std::unordered_map<std::string_view, uint64_t>;

// Lays out the local memory of the kernel and the shared variables that it mentions, records that
// in `program`, and adds the generic address of each name to the `globals` of the module.
Symbols lay_out_symbols(const ptx::Outline& outline, const ptx::Entry& entry, const ptx::Body& body,
                        Symbols globals, Program& program);

}  // namespace oldflame::emulator
