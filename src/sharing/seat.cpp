#include "sharing/seat.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

namespace oldflame::sharing {

Seat::Seat(const Terms& terms, const Identity& identity, CardFacts card, Complaint complain)
    : folder_(terms.folder),
      card_(std::move(card)),
      process_(getpid()),
      complain_(std::move(complain)),
      own_{.tenant = identity.tenant,
           .process = identity.process,
           .limit_bytes = terms.limit_bytes,
           .weight = terms.weight} {
  store(own_.name, identity.name);
  join();
}

Record Seat::own() const {
  const std::scoped_lock lock(mutex_);
  return own_;
}

uint64_t Seat::scope() const {
  const std::string folder = folder_.empty() ? std::to_string(geteuid()) : folder_;
  return hash_of(fmt::format("{} {} {}", own().tenant, folder, card_.ledger_name()));
}

bool Seat::has_ledger() const {
  const std::scoped_lock lock(mutex_);
  return ledger_ != nullptr;
}

void Seat::update(const std::function<void(Record&)>& change) {
  const std::scoped_lock lock(mutex_);
  change(own_);
  if (ledger_) show();
}

std::vector<Entry> Seat::others() const {
  const std::scoped_lock lock(mutex_);
  if (!ledger_) return {};
  std::vector<Entry> entries = ledger_->entries();
  std::erase_if(entries, [&](const Entry& entry) { return entry.seat == seat_; });
  return entries;
}

bool Seat::is_live(const Entry& other) const {
  const std::scoped_lock lock(mutex_);
  return ledger_ && ledger_->is_live(other);
}

void Seat::tend() {
  const std::scoped_lock lock(mutex_);
  if (!ledger_ || !ledger_->is_in_place()) return join();
  try {
    settle_header();
    show();
  } catch (const Unusable& problem) {
    give_up(problem);
  }
}

void Seat::show() {
  try {
    ledger_->write(seat_, own_);
  } catch (const Unusable&) {
    join();
  }
}

void Seat::join() {
  ledger_.reset();
  if (getpid() != process_) return;  // a forked child holds nothing on the card
  try {
    const Folder folder(folder_, Access::kWrite);
    ledger_ = std::make_unique<Ledger>(folder, card_.ledger_name(), Access::kWrite);
    settle_header();
    seat_ = take_a_seat();
    // The tenant's times must not go back when one of its processes follows another.
    for (const auto& [seat, last] : ledger_->entries()) {
      if (has_joined_ || seat != seat_ || last.tenant != own_.tenant) continue;
      own_.gpu_time += last.gpu_time;
      own_.wait_time += last.wait_time;
      own_.charged = last.charged;
    }
    has_joined_ = true;
    ledger_->write(seat_, own_);
    ledger_->show_live(seat_);
  } catch (const Unusable& problem) {
    give_up(problem);
  }
}

void Seat::settle_header() {
  const std::optional<Header> found = ledger_->header();
  if (found && found->format == kFormat) return;
  if (found && ledger_->is_in_use()) {
    throw Unusable(ledger_->path(),
                   fmt::format("another version of Oldflame is using it, with format {} and not {}",
                               found->format, kFormat));
  }
  if (found) ledger_->clear();
  Header header = {.emulated = card_.emulated ? 1U : 0U, .card_bytes = card_.bytes};
  store(header.uuid, card_.uuid);
  store(header.card_name, card_.name);
  ledger_->write(header);
}

// A dead process's record still holds part of its tenant's times, so it is left for that tenant.
int Seat::take_a_seat() {
  const std::vector<Entry> entries = ledger_->entries();
  std::vector<uint64_t> living;
  for (const auto& [seat, record] : entries) {
    if (!has_joined_ && record.tenant == own_.tenant && ledger_->try_to_take(seat)) return seat;
    if (ledger_->is_live({seat, record})) living.push_back(record.tenant);
  }
  std::vector<bool> is_kept(kMostSeats);
  for (const auto& [seat, record] : entries) {
    is_kept[seat] = std::ranges::count(living, record.tenant) > 0;
  }
  for (const bool kept : {false, true}) {
    for (int seat = 0; seat < kMostSeats; ++seat) {
      if (is_kept[seat] == kept && ledger_->try_to_take(seat)) return seat;
    }
  }
  throw Unusable(ledger_->path(), fmt::format("all its {} seats are taken", kMostSeats));
}

void Seat::give_up(const Unusable& problem) {
  ledger_.reset();
  if (const Complaint complain = std::exchange(complain_, nullptr)) complain(problem.what());
}

}  // namespace oldflame::sharing
