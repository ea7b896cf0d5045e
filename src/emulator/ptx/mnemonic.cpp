#include "emulator/ptx/mnemonic.hpp"

#include <algorithm>

namespace oldflame::emulator::ptx {

Mnemonic::Mnemonic(std::string_view text) : opcode(text.substr(0, text.find('.'))) {
  text.remove_prefix(opcode.size());
  while (!text.empty()) {
    text.remove_prefix(1);
    const std::string_view part = text.substr(0, text.find('.'));
    text.remove_prefix(part.size());
    if (const std::optional<Type> type = find_type(part)) {
      types.push_back(*type);
    } else {
      modifiers.push_back(part);
    }
  }
}

bool Mnemonic::has(std::string_view part) const {
  return std::ranges::count(modifiers, part) + std::ranges::count(types, part, &Type::name) > 0;
}

bool Mnemonic::take(std::string_view modifier) {
  const auto found = std::ranges::find(modifiers, modifier);
  if (found == modifiers.end()) return false;
  modifiers.erase(found);
  return true;
}

std::string_view Mnemonic::take_any(std::initializer_list<std::string_view> choices) {
  for (const std::string_view choice : choices) {
    if (take(choice)) return choice;
  }
  return {};
}

}  // namespace oldflame::emulator::ptx
