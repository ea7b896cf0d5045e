// The quick pass over a module at load time. Kernel bodies are only delimited, to be parsed when
// the kernel is first asked for.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "cards/cards.hpp"
#include "emulator/ptx/syntax.hpp"

namespace oldflame::emulator::ptx {

struct Parameter {
  std::string_view name;
  uint32_t offset;
  uint32_t bytes;
};

struct Entry {
  std::string_view name;
  std::vector<Parameter> parameters;
  uint32_t parameter_bytes = 0;
  uint64_t shared_bytes = 0;  // of the variables declared in the body
  std::optional<uint64_t> max_threads;
  std::optional<std::array<uint64_t, 3>> required_block;
  std::string_view body;  // with its braces
  int body_line = 0;
};

struct MnemonicUse {
  std::string_view mnemonic;
  int line;
};

// Views the text that it was made from.
struct Outline {
  int version = 0;  // major * 10 + minor
  cards::Arch target = 0;
  std::vector<Variable> variables;
  std::vector<Entry> entries;
  std::vector<MnemonicUse> mnemonics;  // the first use of each
};

// Refuses a .version above `max_version` before reading further, as a driver does.
Outline outline_of(std::string_view text, int max_version);

}  // namespace oldflame::emulator::ptx
