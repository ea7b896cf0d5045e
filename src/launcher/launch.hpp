// `run` and `serve`: starting a host with the plug-in wired in.
#pragma once

#include "base/process.hpp"
#include "launcher/supervisor.hpp"

namespace oldflame::launcher {

// Starts nothing if the command could only fail or run on the CPU. Returns our exit status, or
// dies of the signal that killed the command.
int launch(const base::Words& command, OnSigterm on_sigterm);

}  // namespace oldflame::launcher
