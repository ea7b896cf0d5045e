// How a user with no root gets llama.cpp.
#pragma once

#include <filesystem>
#include <string>

namespace oldflame::launcher::llama {

// Where those commands install it, and so where we look. Empty if the user has no such folder.
std::filesystem::path users_llama_prefix();

// A sentence, and then commands to paste that suit this machine, each on an indented line.
std::string how_to_get_llama();

}  // namespace oldflame::launcher::llama
