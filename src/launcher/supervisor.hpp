// Running a command as our child, in such a way that it lives and dies as it would alone.
#pragma once

#include <filesystem>

#include "base/process.hpp"

namespace oldflame::launcher {

enum class OnSigterm {
  kLeaveItToTheCommand,
  kEndWithinTenSeconds,  // by a second SIGTERM, and then by SIGKILL
};

// The command has our process group, descriptors, signal mask and ignored signals. Each signal that
// is sent to us reaches it once, we stop while it is stopped, and it is killed if we are. What it
// starts is left alone. Call this once: it gives up our inherited descriptors but for standard
// error, and afterwards no signal but SIGKILL ends us. Throws std::system_error if the command
// cannot be started.
base::ExitStatus supervise(const std::filesystem::path& program, const base::Words& argv,
                           OnSigterm on_sigterm);

// Ends this process as the command ended, since a shell leaves a loop only if its child died of
// SIGINT. Returns the exit code if there was no signal. The first process of a container cannot
// kill itself, so there it returns 128 plus the signal.
int end_like(base::ExitStatus status);

}  // namespace oldflame::launcher
