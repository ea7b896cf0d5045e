// Running the host as our child.
#pragma once

#include <filesystem>

#include "cli/arguments.hpp"

namespace oldflame::cli {

// Runs `program` with `argv` and our environment, passing signals on, until it and everything that
// it started have ended. Returns its exit status, or 128 plus the signal that killed it. Throws
// std::runtime_error if it cannot be started.
int run_child(const std::filesystem::path& program, const Words& argv);

}  // namespace oldflame::cli
