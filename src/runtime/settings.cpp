#include "runtime/settings.hpp"

#include <fmt/format.h>

#include <cstdlib>
#include <filesystem>
#include <stdexcept>
#include <string_view>

#include "cards/emulation.hpp"

namespace oldflame::runtime {
namespace {

// Parses a variable into `value`. One that is unset or blank leaves the default.
template <typename Value, typename Parser>
void read(const char* variable, Value& value, Parser parse) {
  const char* const text = std::getenv(variable);
  if (text == nullptr || cards::normalised(text).empty()) return;
  try {
    value = parse(text);
  } catch (const std::invalid_argument& error) {
    throw std::invalid_argument(fmt::format("{}: {}", variable, error.what()));
  }
}

bool parse_switch(std::string_view text) {
  const std::string word = cards::normalised(text);
  if (word == "1" || word == "true" || word == "on" || word == "yes") return true;
  if (word == "0" || word == "false" || word == "off" || word == "no") return false;
  throw std::invalid_argument(fmt::format("'{}' is neither on nor off; use 1 or 0", text));
}

SelfCheck parse_self_check(std::string_view text) {
  const std::string word = cards::normalised(text);
  if (word == "first-use") return SelfCheck::kFirstUse;
  if (word == "always") return SelfCheck::kAlways;
  if (word == "never") return SelfCheck::kNever;
  throw std::invalid_argument(
      fmt::format("unknown value '{}'; choose one of: first-use, always, never", text));
}

// Absolute, since the host may change folder.
std::string parse_path(const char* text) {
  std::error_code no_working_folder;
  const std::filesystem::path path = std::filesystem::absolute(text, no_working_folder);
  return no_working_folder ? text : path.string();
}

}  // namespace

Settings read_settings() {
  Settings result;
  read("OLDFLAME_EMULATE", result.emulate, [](const char* text) {
    cards::parse_emulated_machine(text);
    return text;
  });
  read("OLDFLAME_KERNELS", result.kernels, cards::parse_kernel_set);
  read("OLDFLAME_STATS", result.stats_path, parse_path);
  read("OLDFLAME_STRICT", result.strict, parse_switch);
  read("OLDFLAME_AS_CUDA", result.as_cuda, parse_switch);
  read("OLDFLAME_SAFE", result.safe, parse_switch);
  read("OLDFLAME_DIRECT_COPIES", result.direct_copies, parse_switch);
  read("OLDFLAME_SELF_CHECK", result.self_check, parse_self_check);
  read("OLDFLAME_MEMORY", result.terms.limit_bytes, sharing::parse_size);
  read("OLDFLAME_WEIGHT", result.terms.weight, sharing::parse_weight);
  read("OLDFLAME_NAME", result.terms.name, [](const char* text) { return text; });
  read("OLDFLAME_TENANT", result.terms.tenant, [](const char* text) { return text; });
  read("OLDFLAME_SHARE_DIR", result.terms.folder, parse_path);
  return result;
}

const Settings& settings() {
  // Never destroyed: hosts release tensors from their own static destructors.
  static const Settings& once = *new Settings(read_settings());
  return once;
}

}  // namespace oldflame::runtime
