#include "binaries/draft.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <system_error>

namespace oldflame::binaries {
namespace {

// O_TMPFILE: Linux 3.11, and newer than our oldest headers.
constexpr int kOpenUnnamed = 020000000 | O_DIRECTORY;

std::atomic<const char*> named_draft = nullptr;

void remove_draft_and_end(int signal) {
  if (const char* const path = named_draft) unlink(path);
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

// These come from terminals, job schedulers and resource limits. One that is ignored stays so.
void remove_on_signals(const char* path) {
  named_draft = path;
  for (const int signal :
       {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGPIPE, SIGUSR1, SIGUSR2, SIGXCPU, SIGXFSZ}) {
    struct sigaction present{};
    sigaction(signal, nullptr, &present);
    if (present.sa_handler == SIG_DFL) std::signal(signal, remove_draft_and_end);
  }
}

}  // namespace

Draft::Draft(const std::filesystem::path& place, std::filesystem::perms permissions)
    : place_(place) {
  const std::filesystem::path folder = place.parent_path();
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) throw std::system_error(error, "cannot write " + place.string());

  const auto mode = static_cast<mode_t>(permissions);
  descriptor_ = open(folder.c_str(), kOpenUnnamed | O_WRONLY | O_CLOEXEC, mode);
  if (descriptor_ >= 0) {
    path_ = fmt::format("/proc/self/fd/{}", descriptor_);
    return;
  }
  // Process ids repeat among the nodes that share a folder.
  const auto now = std::chrono::system_clock::now().time_since_epoch().count();
  path_ = folder / fmt::format("oldflame-unfinished-{}-{:x}", getpid(), now);
  remove_on_signals(path_.c_str());
  descriptor_ = open(path_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode);
  is_named_ = descriptor_ >= 0;
  if (is_named_) return;
  named_draft = nullptr;
  fail();
}

Draft::~Draft() {
  close(descriptor_);
  if (is_named_) unlink(path_.c_str());
  named_draft = nullptr;
}

void Draft::append(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t done = TEMP_FAILURE_RETRY(write(descriptor_, bytes.data(), bytes.size()));
    if (done < 0) fail();
    bytes.remove_prefix(done);
    size_ += done;
  }
}

bool Draft::publish() {
  if (fsync(descriptor_) != 0) fail();
  if (linkat(AT_FDCWD, path_.c_str(), AT_FDCWD, place_.c_str(), AT_SYMLINK_FOLLOW) == 0)
    return true;
  if (errno == EEXIST) return false;
  // Some file systems have no hard links either. The kernel checks for EEXIST before it asks them.
  if (!is_named_ || std::rename(path_.c_str(), place_.c_str()) != 0) fail();
  return true;
}

void Draft::fail() const {
  const int error = errno;
  throw std::system_error(error, std::generic_category(), "cannot write " + place_.string());
}

}  // namespace oldflame::binaries
