// Files that every user can read whatever the umask, for a service that runs as another user.
// Failures throw std::system_error.
#pragma once

#include <filesystem>
#include <string>

namespace oldflame::launcher::ollama {

std::string read_file(const std::filesystem::path& path);

void make_public_folder(const std::filesystem::path& path);

// Whatever happens, `path` is as it was or holds all of `contents`, and a process that has the old
// file open keeps it. False if it was already so.
bool publish(const std::filesystem::path& path, const std::string& contents);

}  // namespace oldflame::launcher::ollama
