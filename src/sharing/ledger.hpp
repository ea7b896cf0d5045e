// The file in which the tenants of one card meet.
//
// Nobody ever waits for a lock, so a stopped process blocks nobody: each record has one writer and
// a checksum. The file is read and written, never mapped, so no damage to it can raise a signal.
#pragma once

#include <sys/stat.h>

#include <optional>
#include <string>
#include <vector>

#include "sharing/folder.hpp"
#include "sharing/format.hpp"
#include "sharing/open_file_locks.hpp"

namespace oldflame::sharing {

inline constexpr const char* kLedgerSuffix = ".ledger";

struct CardFacts {
  std::string uuid;
  std::string name;
  int64_t bytes = 0;
  bool emulated = false;

  // Emulated cards of different sizes have one UUID, and are different cards.
  std::string ledger_name() const;
};

struct Entry {
  int seat;
  Record record;
};

class Ledger {
 public:
  // Follows no link. For writing, a missing file is made. Throws Unusable.
  Ledger(const Folder& folder, const std::string& name, Access access);
  Ledger(const Ledger&) = delete;
  Ledger& operator=(const Ledger&) = delete;

  const std::string& path() const { return path_; }
  // False once the file has been removed, replaced or given a second name.
  bool is_in_place() const;

  // Nothing if it is damaged.
  std::optional<Header> header() const;
  // The sound records, of the living and the dead.
  std::vector<Entry> entries() const;
  // Whether the process that wrote it still holds the seat. False for one held through this object.
  bool is_live(const Entry& entry) const;
  bool is_in_use() const;

  // The rest throw Unusable.
  void write(const Header& header);
  void write(int seat, const Record& record);
  void clear();
  // A seat is taken, written, and only then shown as live, so that its last holder's record is
  // never taken for the new one's. It is held until this object or its process ends.
  bool try_to_take(int seat);
  void show_live(int seat);

 private:
  bool is_ours(const struct stat& status) const;
  bool is_held(int seat) const;
  bool try_to_lock(off_t byte);
  bool is_locked(off_t start, off_t bytes) const;
  void write_at(off_t offset, const void* entry);

  std::string path_;
  LockingFile file_;
  struct stat opened_{};
};

}  // namespace oldflame::sharing
