// Messages for the user, on standard error.
#pragma once

#include <string_view>

namespace oldflame::runtime {

// Each writes one line that starts with "oldflame: ". They bypass the host's log, which may be
// filtered or may lose its last lines at exit.
void log_note(std::string_view message) noexcept;
void log_warning(std::string_view message) noexcept;
void log_error(std::string_view message) noexcept;

}  // namespace oldflame::runtime
