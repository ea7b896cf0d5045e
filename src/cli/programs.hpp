// Finding the host program.
#pragma once

#include <filesystem>
#include <string>

namespace oldflame::cli {

// A name with a slash is a path. Others are sought on PATH, and then among the hosts that `make`
// installs in a checkout. Throws std::runtime_error, saying how to get the program.
std::filesystem::path find_program(const std::string& name);

}  // namespace oldflame::cli
