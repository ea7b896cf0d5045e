// A second count of a tenant's memory, which keeps its cap when the ledger fails.
//
// A ledger can be unusable, or be removed while some of its processes are idle. So each process
// with a cap also holds read locks on the folder /proc, as long in bytes as its holdings are in
// pages, in a range that is its tenant's. That needs nothing writable, leaves nothing to damage,
// and blocks nobody, since a folder cannot be locked for writing. It does not reach from one
// container into another, as the ledger does.
#pragma once

#include <cstdint>
#include <optional>

#include "sharing/open_file_locks.hpp"

namespace oldflame::sharing {

inline constexpr int64_t kPageBytes = int64_t{2} << 20;

class Tally {
 public:
  // `scope` is a hash of the tenant and the card, and `process` one of this process.
  Tally(uint64_t scope, uint64_t process);

  // Replaces what we show. Both count in whole pages.
  void show(int64_t context_bytes, int64_t held_bytes);
  // What the tenant's other copies of the runtime show, without this process's context. Nothing if
  // the kernel has no such locks.
  std::optional<int64_t> bytes_of_others() const;

 private:
  void show_in(off_t slot, int64_t bytes);
  std::optional<int64_t> pages_between(off_t start, off_t end) const;

  LockingFile file_;
  off_t range_;
  off_t context_slot_;  // the same for each copy of the runtime in a process
  off_t held_slot_;
};

}  // namespace oldflame::sharing
