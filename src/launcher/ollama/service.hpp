// Ollama's systemd service, and our drop-in for it. Only files are read and written: systemd itself
// is never asked. `root` is the folder that stands for /.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace oldflame::launcher::ollama {

struct Service {
  // As its ExecStart has it. Empty if that runs Ollama through some other program.
  std::filesystem::path program;
};

std::optional<Service> find_service(const std::filesystem::path& root);

using Variables = std::vector<std::pair<std::string, std::string>>;

// Failures throw std::system_error.
class DropIn {
 public:
  enum class State { kAbsent, kOurs, kEdited, kForeign };

  explicit DropIn(const std::filesystem::path& root);

  const std::filesystem::path& path() const { return path_; }
  State state() const { return state_; }

  // For a file that is absent or ours. False if it was already so.
  bool write(const Variables& variables);
  // For a file that is ours. The folders that were made for it go too, if they are empty.
  void remove();

 private:
  void remove_folders() const noexcept;

  std::filesystem::path path_;
  State state_ = State::kAbsent;
  int folders_made_ = 0;
};

}  // namespace oldflame::launcher::ollama
