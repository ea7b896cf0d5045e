// A copy that is being written, which can take minutes.
#pragma once

#include <filesystem>
#include <string>

#include "base/atomic_file.hpp"
#include "binaries/source.hpp"

namespace oldflame::binaries {

// Where an AtomicFile needs a name, as on a cluster's NFS or Lustre, this also removes it when a
// signal ends the process. Only one may exist at a time. Failures throw std::system_error.
class Draft {
 public:
  // Makes the folder of `place`. The umask applies to `permissions`.
  Draft(const std::filesystem::path& place, std::filesystem::perms permissions);
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft();

  // Where it can be read back.
  const std::string& path() const { return path_; }

  void append(std::string_view bytes);
  // Takes the original's bytes up to `end`.
  void catch_up(Source& original, uint64_t end);
  // Gives it its place. False if something is there already, which then stays.
  bool publish() { return file_.commit_if_absent(); }

 private:
  base::AtomicFile file_;
  std::string path_;
  uint64_t size_ = 0;
};

}  // namespace oldflame::binaries
