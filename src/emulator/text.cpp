#include "emulator/text.hpp"

#include <fmt/format.h>

namespace oldflame::emulator {

std::string format_text(fmt::string_view format, fmt::format_args arguments) {
  return fmt::vformat(format, arguments);
}

}  // namespace oldflame::emulator
