#include "sharing/open_file_locks.hpp"

#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include <mutex>
#include <utility>
#include <vector>

namespace oldflame::sharing {
namespace {

struct LockingFiles {
  std::mutex mutex;
  std::vector<int*> descriptors;
};

LockingFiles& locking_files() {
  static LockingFiles& instance = []() -> LockingFiles& {
    pthread_atfork([] { locking_files().mutex.lock(); }, [] { locking_files().mutex.unlock(); },
                   [] {
                     for (int* const descriptor : locking_files().descriptors) {
                       close(std::exchange(*descriptor, -1));
                     }
                     locking_files().mutex.unlock();
                   });
    return *new LockingFiles;
  }();
  return instance;
}

}  // namespace

LockingFile::LockingFile(const std::function<int()>& open) {
  const std::scoped_lock lock(locking_files().mutex);
  descriptor_ = open();
  if (descriptor_ < 0) return;
  struct stat status{};
  fstat(descriptor_, &status);
  device_ = status.st_dev;
  inode_ = status.st_ino;
  locking_files().descriptors.push_back(&descriptor_);
}

LockingFile::~LockingFile() {
  const std::scoped_lock lock(locking_files().mutex);
  std::erase(locking_files().descriptors, &descriptor_);
  if (is_intact()) close(descriptor_);
}

bool LockingFile::is_intact() const {
  struct stat status{};
  return fstat(descriptor_, &status) == 0 && status.st_dev == device_ && status.st_ino == inode_;
}

}  // namespace oldflame::sharing
