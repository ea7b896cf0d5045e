#include "sharing/tally.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>

#include "sharing/format.hpp"

namespace oldflame::sharing {
namespace {

// An offset has 63 bits: 24 for the tenant, 22 for the slot and 17 for the pages, or 256 GiB.
constexpr off_t kSlotLength = off_t{1} << 17;
constexpr off_t kSlots = off_t{1} << 22;
constexpr off_t kRanges = (off_t{1} << 24) - 1;

}  // namespace

Tally::Tally(uint64_t scope, uint64_t process)
    : file_([] { return open("/proc", O_RDONLY | O_DIRECTORY | O_CLOEXEC); }),
      range_(static_cast<off_t>(scope % kRanges) * kSlots * kSlotLength) {
  // Contexts take the even slots. The prime lets all the bits of a hash count.
  const auto slot_of = [&](uint64_t hash, int parity) {
    constexpr uint64_t kPrime = kSlots / 2 - 9;
    return range_ + (static_cast<off_t>(hash % kPrime) * 2 + parity) * kSlotLength;
  };
  context_slot_ = slot_of(process, 0);
  held_slot_ = slot_of(hash_of(fmt::format("{} {}", process, fmt::ptr(this))), 1);
}

void Tally::show(int64_t context_bytes, int64_t held_bytes) {
  if (!file_.is_intact()) return;
  show_in(context_slot_, context_bytes);
  show_in(held_slot_, held_bytes);
}

void Tally::show_in(off_t slot, int64_t bytes) {
  const auto set = [&](short type, off_t start, off_t length) {
    struct flock lock = {.l_type = type, .l_whence = SEEK_SET, .l_start = start, .l_len = length};
    fcntl(file_.get(), kSetOpenFileLock, &lock);
  };
  const off_t pages = std::min<off_t>((bytes + kPageBytes - 1) / kPageBytes, kSlotLength - 1);
  if (pages > 0) set(F_RDLCK, slot, pages);
  set(F_UNLCK, slot + pages, kSlotLength - pages);
}

std::optional<int64_t> Tally::bytes_of_others() const {
  if (!file_.is_intact()) return std::nullopt;
  const auto pages = pages_between(range_, range_ + kSlots * kSlotLength);
  return pages ? std::optional(*pages * kPageBytes) : std::nullopt;
}

// The kernel names one lock of a range at a time, in no particular order, and none of our own.
std::optional<int64_t> Tally::pages_between(off_t start, off_t end) const {
  if (start >= end) return 0;
  struct flock lock = {
      .l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = start, .l_len = end - start};
  if (fcntl(file_.get(), kTestOpenFileLock, &lock) != 0) return std::nullopt;
  if (lock.l_type == F_UNLCK) return 0;
  const bool is_tally =
      lock.l_start % kSlotLength == 0 && lock.l_len > 0 && lock.l_len < kSlotLength;
  if (!is_tally) return std::nullopt;
  const auto before = pages_between(start, lock.l_start);
  const auto after = pages_between(lock.l_start + kSlotLength, end);
  if (!before || !after) return std::nullopt;
  return *before + (lock.l_start == context_slot_ ? 0 : lock.l_len) + *after;
}

}  // namespace oldflame::sharing
