// Our folder among an installed Ollama's backends.
#pragma once

#include <filesystem>

namespace oldflame::launcher::ollama {

// Failures throw std::system_error.
class BackendFolder {
 public:
  enum class State { kAbsent, kOurs, kForeign };

  explicit BackendFolder(const std::filesystem::path& library_folder);

  const std::filesystem::path& path() const { return path_; }
  State state() const;

  // For a folder that is absent or ours. The files are copies, since the service's user may be
  // unable to reach our own. False if all was already so.
  bool install(bool with_emulator) const;
  // For a folder that is ours. False if the folder stays, because it holds files of someone else's.
  bool remove() const;

 private:
  std::filesystem::path path_;
};

}  // namespace oldflame::launcher::ollama
