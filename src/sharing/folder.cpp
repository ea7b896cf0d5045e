#include "sharing/folder.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <tuple>

namespace oldflame::sharing {
namespace {

// What fails here is reported when the folder is opened, unless it is then merely missing.
int make_folders(const std::string& path) {
  for (size_t end = path.find('/', 1); end < path.size() - 1; end = path.find('/', end + 1)) {
    mkdir(path.substr(0, end).c_str(), 0777);
  }
  return mkdir(path.c_str(), 0700) == 0 ? 0 : errno;
}

}  // namespace

Unusable::Unusable(const std::string& path, const std::string& cause)
    : std::runtime_error(fmt::format("cannot use '{}': {}", path, cause)) {}

Unusable::Unusable(const std::string& path)
    : Unusable(path, std::generic_category().message(errno)) {}

std::string path_of_folder(const std::string& chosen) {
  if (!chosen.empty()) return chosen;
  // Not XDG_RUNTIME_DIR, which a user's services and cron jobs do not have.
  const char* const parent = faccessat(AT_FDCWD, "/dev/shm", W_OK, 0) == 0 ? "/dev/shm" : "/tmp";
  return fmt::format("{}/oldflame-{}", parent, geteuid());
}

Folder::Folder(const std::string& chosen, Access access) : path_(path_of_folder(chosen)) {
  const bool is_private = chosen.empty();
  const int flags = O_RDONLY | O_DIRECTORY | O_CLOEXEC | (is_private ? O_NOFOLLOW : 0);
  descriptor_ = open(path_.c_str(), flags);
  if (descriptor_ < 0 && errno == ENOENT) {
    if (access == Access::kRead) return;
    const int failure = make_folders(path_);
    descriptor_ = open(path_.c_str(), flags);
    if (descriptor_ < 0 && failure != 0) errno = failure;
  }
  if (descriptor_ < 0) throw Unusable(path_);
  fstat(descriptor_, &status_);
  if (is_private && (status_.st_uid != geteuid() || (status_.st_mode & 0022) != 0)) {
    close(descriptor_);
    throw Unusable(path_, "it is another user's, or others can write to it");
  }
}

Folder::~Folder() {
  if (descriptor_ >= 0) close(descriptor_);
}

// Only root may give a file away, and only a member may give it to a group. Those whom a refusal
// shuts out hear of it when they open the file.
void Folder::share(int file) const {
  constexpr auto kSameOwner = static_cast<uid_t>(-1);
  fchmod(file, 0600 | (status_.st_mode & 0066));
  if (fchown(file, status_.st_uid, status_.st_gid) != 0) {
    std::ignore = fchown(file, kSameOwner, status_.st_gid);
  }
}

std::vector<std::string> Folder::names_ending_in(const std::string& suffix) const {
  std::vector<std::string> names;
  if (descriptor_ < 0) return names;
  DIR* const listing = opendir(path_.c_str());
  if (listing == nullptr) throw Unusable(path_);
  while (const dirent* const entry = readdir(listing)) {
    if (std::string_view(entry->d_name).ends_with(suffix)) names.emplace_back(entry->d_name);
  }
  closedir(listing);
  std::ranges::sort(names);
  return names;
}

}  // namespace oldflame::sharing
