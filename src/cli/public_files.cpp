#include "cli/public_files.hpp"

#include <cerrno>
#include <fstream>

#include "tuning/files.hpp"

namespace oldflame::cli {
namespace {

namespace fs = std::filesystem;

constexpr auto kFileMode = static_cast<fs::perms>(0644);
constexpr auto kFolderMode = static_cast<fs::perms>(0755);

}  // namespace

std::string read_file(const fs::path& path) {
  std::string contents(fs::file_size(path), '\0');
  if (!std::ifstream(path, std::ios::binary).read(contents.data(), std::ssize(contents))) {
    throw fs::filesystem_error("reading", path, {errno, std::generic_category()});
  }
  return contents;
}

void make_public_folder(const fs::path& path) {
  fs::create_directory(path);
  fs::permissions(path, kFolderMode);
}

bool publish(const fs::path& path, const std::string& contents) {
  const fs::file_status status = fs::symlink_status(path);
  if (fs::is_regular_file(status) && status.permissions() == kFileMode &&
      read_file(path) == contents) {
    return false;
  }
  const fs::path partial = path.parent_path() / kPartialName;
  try {
    fs::remove(partial);
    tuning::write_and_sync(partial, contents);
    fs::permissions(partial, kFileMode);
    fs::rename(partial, path);
  } catch (const std::system_error& error) {
    std::error_code ignored;
    fs::remove(partial, ignored);
    throw fs::filesystem_error("writing", path, error.code());
  }
  return true;
}

}  // namespace oldflame::cli
