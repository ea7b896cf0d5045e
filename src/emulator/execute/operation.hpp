// The catalogue of handlers that programs are made of.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "emulator/execute/program.hpp"

namespace oldflame::emulator {

struct Operation {
  const char* name;  // the PTX mnemonic, where there is one
  Handler run;
  uint8_t outputs;  // in words
  uint8_t inputs;
  bool pure;            // may be dropped if nothing reads its results
  uint8_t wide_inputs;  // bit n is set if argument n takes two words
};

// src/emulator/lanes is compiled into each of these namespaces.
#define OLDFLAME_DECLARE_OPERATIONS(build)            \
  namespace build {                                   \
  std::span<const Operation> collective_operations(); \
  std::span<const Operation> float_operations();      \
  std::span<const Operation> half_operations();       \
  std::span<const Operation> integer_operations();    \
  std::span<const Operation> memory_operations();     \
  }
OLDFLAME_DECLARE_OPERATIONS(baseline)
OLDFLAME_DECLARE_OPERATIONS(avx2)
#undef OLDFLAME_DECLARE_OPERATIONS

// From the build that suits this CPU. Null if there is no operation of that name.
const Operation* find_operation(std::string_view name);

}  // namespace oldflame::emulator
