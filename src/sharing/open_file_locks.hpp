// Open-file-description locks, which the kernel drops when their process dies.
#pragma once

#include <sys/types.h>

#include <functional>

namespace oldflame::sharing {

// F_OFD_GETLK and F_OFD_SETLK: Linux 3.15, and newer than our oldest headers.
inline constexpr int kTestOpenFileLock = 36;
inline constexpr int kSetOpenFileLock = 37;

// A descriptor to hold such locks through. They last while any copy of it does, so a forked child
// closes its copy. It would otherwise keep a dead parent's locks alive.
class LockingFile {
 public:
  // `open` returns a descriptor, or -1. Its errno is kept.
  explicit LockingFile(const std::function<int()>& open);
  LockingFile(const LockingFile&) = delete;
  LockingFile& operator=(const LockingFile&) = delete;
  ~LockingFile();

  // -1 also after a fork, in the child.
  int get() const { return descriptor_; }
  // False if it is not open. A host that closes descriptors which are not its own may have given
  // ours to another file.
  bool is_intact() const;

 private:
  int descriptor_ = -1;
  dev_t device_ = 0;
  ino_t inode_ = 0;
};

}  // namespace oldflame::sharing
