#include "sharing/account.hpp"

#include <algorithm>

#include "sharing/usage.hpp"

namespace oldflame::sharing {
namespace {

constexpr int64_t kMebibyte = int64_t{1} << 20;
constexpr int64_t kPooledUnit = 512;
constexpr int64_t kCodeBytes = 8 * kMebibyte;
constexpr int kMostClaims = 8;

int64_t round_up(int64_t bytes, int64_t unit) { return (bytes + unit - 1) / unit * unit; }

}  // namespace

int64_t context_bytes(int multiprocessors) {
  return round_up(32 * kMebibyte + multiprocessors * (7 * kMebibyte / 2), kPageBytes) + kCodeBytes;
}

Account::Holdings Account::Holdings::with(int64_t bytes, int sign) const {
  if (bytes <= kMebibyte) return {context, paged, pooled + sign * round_up(bytes, kPooledUnit)};
  return {context, paged + sign * round_up(bytes, kPageBytes), pooled};
}

int64_t Account::Holdings::allocated() const { return paged + round_up(pooled, kPageBytes); }

Account::Account(Seat& seat) : seat_(seat) {
  const Record own = seat.own();
  if (own.limit_bytes != 0) tally_.emplace(seat.scope(), own.process);
}

bool Account::add_context(int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  return grow_to({bytes, held_.paged, held_.pooled});
}

bool Account::add(uint64_t bytes) {
  if (bytes > static_cast<uint64_t>(seat_.card().bytes)) return false;
  const std::scoped_lock lock(mutex_);
  const Holdings wanted = held_.with(static_cast<int64_t>(bytes), 1);
  if (wanted.allocated() > held_.allocated()) return grow_to(wanted);
  held_ = wanted;
  return true;
}

void Account::remove(uint64_t bytes) {
  const std::scoped_lock lock(mutex_);
  const Holdings left = held_.with(static_cast<int64_t>(bytes), -1);
  if (left.allocated() < held_.allocated()) hold(left);
  held_ = left;
}

std::optional<int64_t> Account::room() {
  if (!is_limited()) return std::nullopt;
  const std::scoped_lock lock(mutex_);
  seat_.tend();
  const int64_t left = std::min(room_with(held_, Claims::kIgnored), room_by_tally(held_));
  return left == kMostBytes ? std::nullopt : std::optional(std::max<int64_t>(left, 0));
}

bool Account::can_count() const {
  return !tally_ || seat_.has_ledger() || tally_->bytes_of_others().has_value();
}

// A real card's driver knows what other tenants hold. An emulated card's knows only its process.
bool Account::is_limited() const { return seat_.own().limit_bytes != 0 || seat_.card().emulated; }

int64_t Account::room_with(const Holdings& holdings, Claims claims) const {
  Record own = seat_.own();
  own.context_bytes = holdings.context;
  own.held_bytes = holdings.allocated();
  std::vector<Record> ours = {own};
  std::vector<Record> theirs;
  for (Entry& other : seat_.others()) {
    const bool is_ours = other.record.tenant == own.tenant;
    if (!(is_ours || seat_.card().emulated) || !seat_.is_live(other)) continue;
    if (claims == Claims::kCounted) other.record.held_bytes += other.record.claimed_bytes;
    (is_ours ? ours : theirs).push_back(other.record);
  }
  int64_t most = own.limit_bytes != 0 ? own.limit_bytes : kMostBytes;
  if (!theirs.empty()) most = std::min(most, seat_.card().bytes - bytes_held_by(theirs));
  return most == kMostBytes ? most : most - bytes_held_by(ours);
}

// The tally does not tell claims from holdings.
int64_t Account::room_by_tally(const Holdings& holdings) const {
  if (!tally_) return kMostBytes;
  const std::optional<int64_t> others = tally_->bytes_of_others();
  if (!others) return seat_.has_ledger() ? kMostBytes : -1;
  return seat_.own().limit_bytes - *others - holdings.context - holdings.allocated();
}

// Each process shows its claim and then reads the others', so of two that cannot both fit, at least
// one sees that. Both may, and then they try again after different pauses.
bool Account::grow_to(const Holdings& wanted) {
  if (!is_limited()) {
    hold(wanted);
    return true;
  }
  seat_.tend();
  const int64_t growth = wanted.context + wanted.allocated() - held_.context - held_.allocated();
  for (int attempt = 0; attempt < kMostClaims; ++attempt) {
    if (room_with(wanted, Claims::kIgnored) < 0) return false;
    seat_.update([&](Record& own) { own.claimed_bytes = std::max<int64_t>(growth, 0); });
    if (tally_) tally_->show(wanted.context, wanted.allocated());
    const bool fits = room_with(wanted, Claims::kCounted) >= 0 && room_by_tally(wanted) >= 0;
    hold(fits ? wanted : held_);
    if (fits) return true;
    const uint64_t chance = hash_of(std::to_string(machine_clock().now())) >> 8;
    machine_clock().sleep(static_cast<Nanos>(chance % (100 * kMicrosecond << attempt)));
  }
  return false;
}

void Account::hold(const Holdings& holdings) {
  held_ = holdings;
  if (tally_) tally_->show(holdings.context, holdings.allocated());
  seat_.update([&](Record& own) {
    own.context_bytes = holdings.context;
    own.held_bytes = holdings.allocated();
    own.claimed_bytes = 0;
  });
}

}  // namespace oldflame::sharing
