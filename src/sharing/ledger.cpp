#include "sharing/ledger.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

namespace oldflame::sharing {
namespace {

constexpr off_t offset_of(int seat) { return (seat + 1) * static_cast<off_t>(kEntryBytes); }
constexpr off_t live_byte_of(int seat) { return offset_of(seat) + 1; }

constexpr const char* kNotPlain = "it is a link, or no plain file";

bool is_plain(const struct stat& status) { return S_ISREG(status.st_mode) && status.st_nlink == 1; }

// A write beyond this limit would end the process with SIGXFSZ.
bool files_are_too_small() {
  rlimit limit{};
  return getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < rlim_t{offset_of(kMostSeats)};
}

int open_or_make(const Folder& folder, const std::string& name, const std::string& path,
                 Access access) {
  struct stat status{};
  if (fstatat(folder.descriptor(), name.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0 &&
      !is_plain(status)) {
    throw Unusable(path, kNotPlain);
  }
  const auto open_with = [&](int flags) {
    return openat(folder.descriptor(), name.c_str(),
                  flags | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC, 0600);
  };
  if (access == Access::kRead) return open_with(O_RDONLY);
  if (files_are_too_small()) throw Unusable(path, "'ulimit -f' is under 128 KiB");
  const int made = open_with(O_RDWR | O_CREAT | O_EXCL);
  return made < 0 && errno == EEXIST ? open_with(O_RDWR) : made;
}

}  // namespace

std::string CardFacts::ledger_name() const {
  return emulated ? fmt::format("emulated-{}-{}{}", bytes >> 20, uuid, kLedgerSuffix)
                  : uuid + kLedgerSuffix;
}

Ledger::Ledger(const Folder& folder, const std::string& name, Access access)
    : path_(fmt::format("{}/{}", folder.path(), name)),
      file_([&] { return open_or_make(folder, name, path_, access); }) {
  if (file_.get() < 0) throw Unusable(path_);
  if (fstat(file_.get(), &opened_) != 0 || !is_plain(opened_)) throw Unusable(path_, kNotPlain);
  // Also for an old file, since the folder may have been opened to a group after it was made.
  if (access == Access::kWrite && opened_.st_uid == geteuid()) folder.share(file_.get());
}

bool Ledger::is_ours(const struct stat& status) const {
  return status.st_dev == opened_.st_dev && status.st_ino == opened_.st_ino;
}

bool Ledger::is_in_place() const {
  struct stat status{};
  return lstat(path_.c_str(), &status) == 0 && is_ours(status) && is_plain(status);
}

std::optional<Header> Ledger::header() const {
  Header header;
  const bool whole = pread(file_.get(), &header, kEntryBytes, 0) == ssize_t{kEntryBytes};
  return whole && is_sound(header) ? std::optional(header) : std::nullopt;
}

std::vector<Entry> Ledger::entries() const {
  constexpr int kRereads = 4;
  std::vector<Entry> found;
  std::array<Record, 16> page;
  for (int seat = 0; seat < kMostSeats;) {
    const ssize_t bytes = pread(file_.get(), page.data(), sizeof page, offset_of(seat));
    const size_t count = std::max<ssize_t>(bytes, 0) / kEntryBytes;
    for (size_t i = 0; i < count && seat < kMostSeats; ++i, ++seat) {
      Record& record = page[i];
      bool sound = is_sound(record);
      // A read that meets a write may see half of each.
      for (int again = 0; !sound && again < kRereads && is_held(seat); ++again) {
        sched_yield();
        sound = pread(file_.get(), &record, kEntryBytes, offset_of(seat)) > 0 && is_sound(record);
      }
      if (sound) found.push_back({seat, record});
    }
    if (count < page.size()) break;
  }
  return found;
}

bool Ledger::is_locked(off_t start, off_t bytes) const {
  struct flock lock = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = start, .l_len = bytes};
  return fcntl(file_.get(), kTestOpenFileLock, &lock) == 0 && lock.l_type != F_UNLCK;
}

// The seat may have changed hands since the entry was read.
bool Ledger::is_live(const Entry& entry) const {
  if (!is_held(entry.seat)) return false;
  Record now;
  return pread(file_.get(), &now, kEntryBytes, offset_of(entry.seat)) <= 0 || !is_sound(now) ||
         (now.tenant == entry.record.tenant && now.process == entry.record.process);
}

bool Ledger::is_held(int seat) const { return is_locked(live_byte_of(seat), 1); }
bool Ledger::is_in_use() const { return is_locked(0, 0); }

bool Ledger::try_to_lock(off_t byte) {
  struct flock lock = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
  if (fcntl(file_.get(), kSetOpenFileLock, &lock) == 0) return true;
  if (errno == EAGAIN || errno == EACCES) return false;
  throw Unusable(path_, "its file system has no open-file locks");
}

bool Ledger::try_to_take(int seat) { return try_to_lock(offset_of(seat)); }

void Ledger::show_live(int seat) {
  if (!try_to_lock(live_byte_of(seat))) throw Unusable(path_, "another program has locked it");
}

void Ledger::write_at(off_t offset, const void* entry) {
  // A host that closes descriptors which are not its own may have given ours to another file.
  struct stat status{};
  if (fstat(file_.get(), &status) != 0 || !is_ours(status) || !is_plain(status)) {
    throw Unusable(path_, "it was removed, linked to or closed");
  }
  errno = ENOSPC;  // the cause of a short write
  if (pwrite(file_.get(), entry, kEntryBytes, offset) != ssize_t{kEntryBytes}) {
    throw Unusable(path_);
  }
}

void Ledger::write(const Header& header) {
  const Header entry = sealed(header);
  write_at(0, &entry);
}

void Ledger::write(int seat, const Record& record) {
  const Record entry = sealed(record);
  write_at(offset_of(seat), &entry);
}

void Ledger::clear() {
  if (ftruncate(file_.get(), 0) != 0) throw Unusable(path_);
}

}  // namespace oldflame::sharing
