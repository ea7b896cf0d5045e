// The folder in which tenants meet.
#pragma once

#include <sys/stat.h>

#include <stdexcept>
#include <string>
#include <vector>

namespace oldflame::sharing {

// A folder or a ledger cannot be used. The message gives the path and the cause.
class Unusable : public std::runtime_error {
 public:
  Unusable(const std::string& path, const std::string& cause);
  // With errno as the cause.
  explicit Unusable(const std::string& path);
};

enum class Access { kRead, kWrite };

// `chosen`, or the user's own folder if that is empty.
std::string path_of_folder(const std::string& chosen);

class Folder {
 public:
  // `chosen` is empty for the user's own, which must be private. For writing, a missing folder is
  // made; for reading, it is taken as empty. Throws Unusable.
  Folder(const std::string& chosen, Access access);
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder();

  const std::string& path() const { return path_; }
  int descriptor() const { return descriptor_; }
  // Lets whoever may read or write the folder do the same to an open file of ours.
  void share(int file) const;
  // In order.
  std::vector<std::string> names_ending_in(const std::string& suffix) const;

 private:
  std::string path_;
  int descriptor_ = -1;
  struct stat status_{};
};

}  // namespace oldflame::sharing
