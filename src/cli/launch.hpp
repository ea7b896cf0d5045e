// `run` and `serve`: starting a host with the plug-in wired in.
#pragma once

#include "cli/arguments.hpp"
#include "launcher/supervisor.hpp"

namespace oldflame::cli {

// Starts nothing if the command could only fail or run on the CPU. Returns our exit status, or
// dies of the signal that killed the command.
int launch(const Words& command, launcher::OnSigterm on_sigterm);

}  // namespace oldflame::cli
