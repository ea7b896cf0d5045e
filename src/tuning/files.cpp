#include "tuning/files.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <system_error>

namespace oldflame::tuning {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMostBytes = size_t{1} << 20;

[[noreturn]] void fail(int error) { throw std::system_error(error, std::generic_category()); }

// A file of its own, since replacing the locked file would leave others locking the old one.
fs::path lock_path_of(fs::path path) {
  fs::create_directories(path.parent_path());
  return path += ".lock";
}

}  // namespace

Descriptor::Descriptor(const fs::path& path, int flags)
    : descriptor_(open(path.c_str(), flags | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) fail(errno);
}

Descriptor::~Descriptor() { close(descriptor_); }

WriteLock::WriteLock(const fs::path& path) : file_(lock_path_of(path), O_RDWR | O_CREAT) {
  // Some cluster file systems have no locks; the file is still replaced whole there.
  while (flock(file_.get(), LOCK_EX) != 0 && errno == EINTR) continue;
}

std::optional<std::string> read_small_file(const fs::path& path) {
  const fs::file_status status = fs::status(path);
  if (!fs::exists(status)) return std::nullopt;
  if (!fs::is_regular_file(status)) fail(fs::is_directory(status) ? EISDIR : EINVAL);
  const Descriptor file(path, O_RDONLY);
  std::string text;
  std::array<char, 4096> piece{};
  while (const ssize_t got = read(file.get(), piece.data(), piece.size())) {
    if (got < 0 && errno != EINTR) fail(errno);
    if (got > 0) text.append(piece.data(), got);
    if (text.size() > kMostBytes) fail(EFBIG);
  }
  return text;
}

void write_and_sync(const fs::path& path, std::string_view text) {
  const Descriptor file(path, O_WRONLY | O_CREAT | O_TRUNC);
  while (!text.empty()) {
    const ssize_t written = write(file.get(), text.data(), text.size());
    if (written < 0 && errno != EINTR) fail(errno);
    if (written > 0) text.remove_prefix(written);
  }
  if (fsync(file.get()) != 0) fail(errno);
}

void replace_file(const fs::path& path, std::string_view text) {
  // Through a link, so that a cache which the user keeps elsewhere stays there.
  const fs::path target = fs::weakly_canonical(path);
  const fs::path partial = target.string() + '.' + std::to_string(getpid()) + ".partial";
  try {
    write_and_sync(partial, text);
    fs::rename(partial, target);
  } catch (const std::system_error&) {
    unlink(partial.c_str());
    throw;
  }
  // Makes the new name last, where the file system can.
  fsync(Descriptor(target.parent_path(), O_RDONLY | O_DIRECTORY).get());
}

}  // namespace oldflame::tuning
