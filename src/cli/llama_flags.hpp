// What the launcher needs to know of llama.cpp's command lines. It reads them and changes nothing.
#pragma once

#include "cli/arguments.hpp"

namespace oldflame::cli {

// llama-server's command line for the words after `serve`: a leading model gains its -m. Throws
// UsageError if nothing names a model.
Words server_command(const Words& words);

// Why this command would fail, each with the remedy. Empty unless it is a tool of llama.cpp's.
Words problems_with(const Words& command);

// What the user should know of a command that has no problems.
Words warnings_about(const Words& command, size_t cards);

}  // namespace oldflame::cli
