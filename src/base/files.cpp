#include "base/files.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <system_error>

namespace oldflame::base {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void throw_error(int error) {
  throw std::system_error(error, std::generic_category());
}

std::optional<int> standard_stream_at(const fs::path& path) {
  struct stat named{};
  if (stat(path.c_str(), &named) != 0) return std::nullopt;
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) {
    struct stat open{};
    // If the stream was closed, its number may now belong to a file that we opened ourselves.
    if (fcntl(stream, F_GETFD) != 0 || fstat(stream, &open) != 0) continue;
    if (open.st_dev == named.st_dev && open.st_ino == named.st_ino) return stream;
  }
  return std::nullopt;
}

}  // namespace

Descriptor::Descriptor(const fs::path& path, int flags, mode_t mode)
    : descriptor_(TEMP_FAILURE_RETRY(open(path.c_str(), flags | O_CLOEXEC | O_NOCTTY, mode))) {
  if (descriptor_ < 0) {
    const int error = errno;
    throw std::system_error(error, std::generic_category(), "cannot open " + path.string());
  }
}

Descriptor& Descriptor::operator=(Descriptor&& other) noexcept {
  const Descriptor old(std::exchange(descriptor_, std::exchange(other.descriptor_, -1)));
  return *this;
}

Descriptor::~Descriptor() {
  if (descriptor_ >= 0) close(descriptor_);
}

void Descriptor::lock() const {
  while (flock(descriptor_, LOCK_EX) != 0 && errno == EINTR) continue;
}

std::array<Descriptor, 2> make_pipe(int flags) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC | flags) != 0) throw_error(errno);
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

std::array<Descriptor, 2> make_socket_pair() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) throw_error(errno);
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

void write_all(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = TEMP_FAILURE_RETRY(write(descriptor, bytes.data(), bytes.size()));
    if (written < 0) throw_error(errno);
    bytes.remove_prefix(written);
  }
}

std::string read_all(int descriptor, size_t most_bytes) {
  std::string bytes;
  std::array<char, 16 << 10> piece{};
  while (const ssize_t got = TEMP_FAILURE_RETRY(read(descriptor, piece.data(), piece.size()))) {
    if (got < 0) throw_error(errno);
    bytes.append(piece.data(), got);
    if (bytes.size() > most_bytes) throw_error(EFBIG);
  }
  return bytes;
}

std::optional<std::string> read_small_file(const fs::path& path) {
  const fs::file_status status = fs::status(path);
  if (!fs::exists(status)) return std::nullopt;
  if (!fs::is_regular_file(status)) throw_error(fs::is_directory(status) ? EISDIR : EINVAL);
  return read_all(Descriptor(path, O_RDONLY).get(), kSmallFileBytes);
}

bool is_stream(const fs::path& path) {
  std::error_code absent;
  const fs::file_status status = fs::status(path, absent);
  return fs::is_fifo(status) || fs::is_character_file(status) || standard_stream_at(path);
}

Descriptor open_stream(const fs::path& path) {
  // Opening it again would fail for a socket, and would not share a file's position.
  const std::optional<int> standard = standard_stream_at(path);
  if (!standard) return {path, O_WRONLY | O_APPEND};
  const int copy = fcntl(*standard, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  if (copy < 0) throw_error(errno);
  return Descriptor(copy);
}

TemporaryFolder::TemporaryFolder(std::string_view name_prefix) {
  const char* const preferred = std::getenv("TMPDIR");
  for (const char* parent : {preferred, "/tmp", "/dev/shm"}) {
    if (parent == nullptr || *parent == '\0') continue;
    std::string name = fs::absolute(parent) / (std::string(name_prefix) + "-XXXXXX");
    if (mkdtemp(name.data()) == nullptr) continue;
    path_ = name;
    // systemd clears old files out of /tmp, but not from a folder that is locked.
    in_use_ = Descriptor(path_, O_RDONLY | O_DIRECTORY);
    in_use_.lock();
    return;
  }
  throw std::system_error(
      errno, std::generic_category(),
      "cannot make a temporary folder (set TMPDIR to a folder that you can write to)");
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

}  // namespace oldflame::base
