// Text for commands that a user pastes into a shell.
#pragma once

#include <string>

namespace oldflame::base {

// One word that a POSIX shell reads as exactly `text`. It is quoted only if it must be.
std::string shell_quote(const std::string& text);

}  // namespace oldflame::base
