// Descriptors, whole files and temporary folders. Failures throw std::system_error.
#pragma once

#include <sys/types.h>

#include <array>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace oldflame::base {

// Owns a file descriptor, or none.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int owned) : descriptor_(owned) {}
  // Programs that we start do not inherit it.
  Descriptor(const std::filesystem::path& path, int flags, mode_t mode = 0666);
  Descriptor(Descriptor&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept;
  ~Descriptor();

  int get() const { return descriptor_; }
  explicit operator bool() const { return descriptor_ >= 0; }

  // Waits for an exclusive lock, which lasts until the descriptor is closed. Some cluster file
  // systems have no locks, and there it does nothing.
  void lock() const;

 private:
  int descriptor_ = -1;
};

// The read end and the write end. `flags` are those of pipe2(), beside O_CLOEXEC.
std::array<Descriptor, 2> make_pipe(int flags = 0);
std::array<Descriptor, 2> make_socket_pair();

void write_all(int descriptor, std::string_view bytes);

// Reads to the end. Fails with EFBIG as soon as there is more than `most_bytes`.
std::string read_all(int descriptor, size_t most_bytes = std::string::npos);

inline constexpr size_t kSmallFileBytes = size_t{1} << 20;

// Nothing if there is no such file. Refuses what is not a regular file, or is not small.
std::optional<std::string> read_small_file(const std::filesystem::path& path);

// Whether output to `path` can only be appended, since it is a pipe, a terminal, /dev/null, or
// whatever our own standard output or error is connected to.
bool is_stream(const std::filesystem::path& path);

// Opens such a path. Like a shell's redirection, this waits for the reader of a named pipe.
Descriptor open_stream(const std::filesystem::path& path);

// A private folder under TMPDIR, or else /tmp or /dev/shm, which is removed with its contents.
class TemporaryFolder {
 public:
  explicit TemporaryFolder(std::string_view name_prefix);
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
  Descriptor in_use_;
};

}  // namespace oldflame::base
