// Files that survive a crash or a second writer. Failures throw std::system_error.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace oldflame::tuning {

class Descriptor {
 public:
  Descriptor(const std::filesystem::path& path, int flags);
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor();

  int get() const { return descriptor_; }

 private:
  int descriptor_;
};

// Makes the folder of `path`, and while it lives keeps out all others who want to write `path`.
class WriteLock {
 public:
  explicit WriteLock(const std::filesystem::path& path);

 private:
  Descriptor file_;
};

// Nothing if there is no such file. Refuses what is not a plain file, or is over a mebibyte.
std::optional<std::string> read_small_file(const std::filesystem::path& path);

void write_and_sync(const std::filesystem::path& path, std::string_view text);

// Whatever happens, `path` holds its old text or all of the new. The caller holds its WriteLock.
void replace_file(const std::filesystem::path& path, std::string_view text);

}  // namespace oldflame::tuning
