// `run` and `serve`: starting a host with the plug-in wired in.
#pragma once

#include "cli/arguments.hpp"

namespace oldflame::cli {

// Starts nothing if the command could only fail or run on the CPU. Returns our exit status.
int launch(const Words& command);

}  // namespace oldflame::cli
