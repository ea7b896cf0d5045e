// What can be said of a llama.cpp command before it starts.
#pragma once

#include "launcher/llama/command_line.hpp"

namespace oldflame::launcher::llama {

// Why this command would fail, each with the remedy. Empty unless it is a tool of llama.cpp's.
Words problems_with(const Words& command);

// What the user should know of a command that has no problems.
Words warnings_about(const Words& command);

}  // namespace oldflame::launcher::llama
