#include "launcher/ollama/backend_folder.hpp"

#include "base/atomic_file.hpp"
#include "launcher/ollama/installation.hpp"
#include "launcher/ollama/public_files.hpp"
#include "launcher/programs.hpp"

namespace oldflame::launcher::ollama {
namespace {

namespace fs = std::filesystem;

constexpr const char* kEmulatorFile = "liboldflame-emulator.so";
// A folder is ours if it holds this file.
constexpr const char* kMarkFile = "attached-by-oldflame.txt";
constexpr const char* kMarkText =
    "'oldflame attach ollama' made this folder, and 'oldflame detach ollama' removes it.\n"
    "libggml-cuda.so is Oldflame's plug-in, under a name that Ollama loads.\n";

}  // namespace

BackendFolder::BackendFolder(const fs::path& library_folder)
    : path_(library_folder / kBackendFolder) {}

BackendFolder::State BackendFolder::state() const {
  const fs::file_status status = fs::symlink_status(path_);
  if (!fs::exists(status)) return State::kAbsent;
  if (!fs::is_directory(status)) return State::kForeign;
  // A detach that is interrupted before its last step leaves the folder empty.
  return fs::exists(path_ / kMarkFile) || fs::is_empty(path_) ? State::kOurs : State::kForeign;
}

bool BackendFolder::install(bool with_emulator) const {
  const std::string plugin = read_file(own_library(ggml::kPluginFile));
  const std::string emulator = with_emulator ? read_file(own_library(kEmulatorFile)) : "";
  if (!fs::exists(path_ / kMarkFile)) {
    // The folder has its mark from the moment it has its name.
    const fs::path partial = path_.parent_path() / base::kDraftPrefix;
    try {
      make_public_folder(partial);
      publish(partial / kMarkFile, kMarkText);
      fs::rename(partial, path_);
    } catch (const std::system_error&) {
      std::error_code ignored;
      fs::remove_all(partial, ignored);
      throw;
    }
  }
  const bool emulator_changed =
      with_emulator ? publish(path_ / kEmulatorFile, emulator) : fs::remove(path_ / kEmulatorFile);
  return publish(path_ / kBackendFile, plugin) || emulator_changed;
}

bool BackendFolder::remove() const {
  for (const char* name : {kBackendFile, kEmulatorFile}) fs::remove(path_ / name);
  base::remove_drafts(path_);
  // The mark stays with a folder that does, so that attaching again is not refused.
  if (std::distance(fs::directory_iterator(path_), fs::directory_iterator()) > 1) return false;
  fs::remove(path_ / kMarkFile);
  return fs::remove(path_);
}

}  // namespace oldflame::launcher::ollama
