// Our place in a card's ledger.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "sharing/ledger.hpp"
#include "sharing/tenant.hpp"

namespace oldflame::sharing {

// Thread-safe, and never fails: our record lives here and the ledger only shows it. Without a
// usable ledger we are alone, until tend() finds one.
class Seat {
 public:
  // Hears why the ledger cannot be used, the first time.
  using Complaint = std::function<void(const std::string&)>;

  Seat(const Terms& terms, const Identity& identity, CardFacts card, Complaint complain);

  const CardFacts& card() const { return card_; }
  Record own() const;
  // A hash that our tenant's processes on this card have in common, and no others.
  uint64_t scope() const;
  bool has_ledger() const;
  // Changes our record and shows it.
  void update(const std::function<void(Record&)>& change);
  // The other seats' records, of the living and the dead.
  std::vector<Entry> others() const;
  bool is_live(const Entry& other) const;
  // Mends a ledger that was damaged, and joins one that was removed or could not be used.
  void tend();

 private:
  void join();
  void settle_header();
  int take_a_seat();
  void show();
  void give_up(const Unusable& problem);

  const std::string folder_;
  const CardFacts card_;
  const pid_t process_;
  mutable std::mutex mutex_;  // guards the rest
  Complaint complain_;
  Record own_;
  std::unique_ptr<Ledger> ledger_;
  int seat_ = 0;
  bool has_joined_ = false;
};

}  // namespace oldflame::sharing
