#include "runtime/log.hpp"

#include <cstdio>

namespace oldflame::runtime {
namespace {

void write_line(const char* level, std::string_view message) {
  std::fprintf(stderr, "oldflame: %s%.*s\n", level, static_cast<int>(message.size()),
               message.data());
}

}  // namespace

void log_note(std::string_view message) noexcept { write_line("", message); }
void log_warning(std::string_view message) noexcept { write_line("warning: ", message); }
void log_error(std::string_view message) noexcept { write_line("error: ", message); }

}  // namespace oldflame::runtime
