#include "launcher/ollama/public_files.hpp"

#include <fcntl.h>

#include "base/atomic_file.hpp"

namespace oldflame::launcher::ollama {
namespace {

namespace fs = std::filesystem;

constexpr auto kFileMode = static_cast<fs::perms>(0644);
constexpr auto kFolderMode = static_cast<fs::perms>(0755);

}  // namespace

std::string read_file(const fs::path& path) {
  return base::read_all(base::Descriptor(path, O_RDONLY).get());
}

void make_public_folder(const fs::path& path) {
  fs::create_directory(path);
  fs::permissions(path, kFolderMode);
}

bool publish(const fs::path& path, const std::string& contents) {
  base::remove_drafts(path.parent_path());
  const fs::file_status status = fs::symlink_status(path);
  if (fs::is_regular_file(status) && status.permissions() == kFileMode &&
      read_file(path) == contents) {
    return false;
  }
  base::AtomicFile file(path);
  file.set_mode(static_cast<mode_t>(kFileMode));
  file.write(contents);
  file.commit();
  return true;
}

}  // namespace oldflame::launcher::ollama
