// An instruction's name, taken apart: "ld.global.nc.b32" is ld, {global, nc} and {b32}.
#pragma once

#include <initializer_list>
#include <string_view>
#include <vector>

#include "emulator/ptx/syntax.hpp"

namespace oldflame::emulator::ptx {

struct Mnemonic {
  explicit Mnemonic(std::string_view text);

  // Whether `part` is among the modifiers or types.
  [[nodiscard]] bool has(std::string_view part) const;
  // Removes a modifier, so that those that nobody understood are left over.
  bool take(std::string_view modifier);
  // Removes and returns whichever of `choices` is present; empty if none is.
  std::string_view take_any(std::initializer_list<std::string_view> choices);

  std::string_view opcode;
  std::vector<std::string_view> modifiers;
  std::vector<Type> types;
};

}  // namespace oldflame::emulator::ptx
