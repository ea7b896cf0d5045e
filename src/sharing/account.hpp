// The card memory that a tenant holds, kept under its cap.
#pragma once

#include <cstdint>
#include <mutex>
#include <optional>
#include <string>

#include "sharing/seat.hpp"
#include "sharing/tally.hpp"

namespace oldflame::sharing {

// What a context and its loaded code take. Estimated, since no driver call tells one process's use
// from another's: most of it is the stacks of all the threads that can be resident.
int64_t context_bytes(int multiprocessors);

// Thread-safe. Allocations count as the driver rounds them.
class Account {
 public:
  explicit Account(Seat& seat);

  // Each comes before the driver is asked, and is false if there is no room.
  bool add_context(int64_t bytes);
  bool add(uint64_t bytes);
  void remove(uint64_t bytes);

  // What may still be added, if anything but the driver limits that.
  std::optional<int64_t> room();
  // False if there is a cap and no way to learn what the tenant's other processes hold. There is
  // then no room.
  bool can_count() const;

 private:
  struct Holdings {
    int64_t context = 0;
    int64_t paged = 0;   // allocations with pages of their own
    int64_t pooled = 0;  // small ones, which share pages

    Holdings with(int64_t bytes, int sign) const;
    int64_t allocated() const;
  };

  enum class Claims { kIgnored, kCounted };

  bool is_limited() const;
  // What would be left if we held this much; negative if it does not fit.
  int64_t room_with(const Holdings& holdings, Claims claims) const;
  int64_t room_by_tally(const Holdings& holdings) const;
  bool grow_to(const Holdings& wanted);
  void hold(const Holdings& holdings);

  Seat& seat_;
  std::mutex mutex_;
  Holdings held_;
  std::optional<Tally> tally_;  // if there is a cap
};

}  // namespace oldflame::sharing
