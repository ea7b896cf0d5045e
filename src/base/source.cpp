#include "base/source.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <system_error>

namespace oldflame::base {
namespace {

[[noreturn]] void cannot_read() {
  throw Damage("cannot be read: " + std::generic_category().message(errno));
}

}  // namespace

std::string Source::read(uint64_t offset, uint64_t count) {
  if (!holds(offset, count)) {
    throw Damage(fmt::format("is cut short: {} bytes are expected at offset {}, and it ends at {}",
                             count, offset, size()));
  }
  std::string bytes(count, '\0');
  if (count > 0) fill(offset, bytes.data(), count);
  return bytes;
}

std::string Source::read_some(uint64_t offset, uint64_t count) {
  return offset < size() ? read(offset, std::min(count, size() - offset)) : std::string();
}

std::optional<uint64_t> Source::find(std::string_view text, uint64_t from, uint64_t to) {
  constexpr uint64_t kStep = 256 << 10;
  for (to = std::min(to, size()); from < to; from += kStep) {
    const std::string piece = read_some(from, std::min(kStep, to - from) + text.size() - 1);
    if (const void* found = memmem(piece.data(), piece.size(), text.data(), text.size())) {
      return from + (static_cast<const char*>(found) - piece.data());
    }
  }
  return std::nullopt;
}

// O_NONBLOCK, or opening a named pipe would wait for a writer.
FileSource::FileSource(const std::string& path)
    : descriptor_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (!descriptor_) cannot_read();
  struct stat status{};
  if (fstat(descriptor_.get(), &status) != 0 || !S_ISREG(status.st_mode)) {
    throw Damage("is not a regular file");
  }
  size_ = status.st_size;
}

void FileSource::fill(uint64_t offset, char* out, size_t count) {
  for (size_t done = 0; done < count;) {
    const ssize_t got = pread(descriptor_.get(), out + done, count - done, offset + done);
    if (got == 0) throw Damage("shrank while it was read");
    if (got < 0 && errno != EINTR) cannot_read();
    done += std::max<ssize_t>(got, 0);
  }
}

}  // namespace oldflame::base
