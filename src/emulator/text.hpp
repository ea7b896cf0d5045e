// Formatting for messages, through fmt's smallest header, which is much quicker to compile.
#pragma once

#include <fmt/base.h>

#include <string>
#include <string_view>

namespace oldflame::emulator {

std::string format_text(fmt::string_view format, fmt::format_args arguments);

template <typename... Args>
std::string text_of(fmt::format_string<const Args&...> format, const Args&... arguments) {
  return format_text(format.str, fmt::make_format_args(arguments...));
}

// "(x,y,z)"
template <typename Triple>
std::string text_of_triple(const Triple& values) {
  return text_of("({},{},{})", values[0], values[1], values[2]);
}

}  // namespace oldflame::emulator
