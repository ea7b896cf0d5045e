// A file that is written piece by piece, and that appears whole or not at all.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace oldflame::binaries {

// Nothing stays behind if it is not published, even when a signal ends the process. On a file
// system without O_TMPFILE, such as NFS, that cannot hold for SIGKILL. Only one may exist at a
// time. Failures throw std::system_error.
class Draft {
 public:
  // The umask applies to `permissions`.
  Draft(const std::filesystem::path& place, std::filesystem::perms permissions);
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft();

  // Where it can be read back.
  const std::string& path() const { return path_; }
  uint64_t size() const { return size_; }

  void append(std::string_view bytes);
  // Gives it its place. False if something is there already, which then stays.
  bool publish();

 private:
  [[noreturn]] void fail() const;

  std::filesystem::path place_;
  std::string path_;
  int descriptor_ = -1;
  bool is_named_ = false;
  uint64_t size_ = 0;
};

}  // namespace oldflame::binaries
