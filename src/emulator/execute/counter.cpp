#include "emulator/execute/counter.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <mutex>
#include <utility>

namespace oldflame::emulator {
namespace {

constexpr uint64_t kSectorBytes = 32;
constexpr uint32_t kBanks = 32;
constexpr int kFirstMaxwell = 50;

struct Tally {
  bool on = false;
  uint64_t watched = 0;
  uint64_t watched_bytes = 0;
  cuda::Counts counts{};
};

constinit Tally tally;
constinit std::mutex tally_mutex;

}  // namespace

void start_counting(uint64_t watched, uint64_t watched_bytes) {
  tally = {.on = true, .watched = watched, .watched_bytes = watched_bytes};
}

cuda::Counts stop_counting() { return std::exchange(tally, {}).counts; }

bool count_launch() {
  if (tally.on) ++tally.counts.launches;
  return tally.on;
}

// Kepler's banks deliver 8 bytes a pass in either mode. With the narrow numbering those are two
// words that lie 128 bytes apart.
bool Counter::begin_launch(const Launch& launch, const cards::Card& card, Profile* profile) {
  const bool kepler = card.capability < kFirstMaxwell;
  log_row_bytes_ = kepler ? 8 : 7;
  log_bank_bytes_ = kepler && launch.wide_banks ? 3 : 2;
  counts_ = {};
  profile_ = profile;
  return tally.on;
}

void Counter::end_launch() {
  using cuda::Counts;
  if (profile_ != nullptr) profile_->print(counts_);
  const std::scoped_lock lock(tally_mutex);
  for (const auto count : {&Counts::instructions, &Counts::load_sectors, &Counts::store_sectors,
                           &Counts::watched_sectors, &Counts::watched_bytes,
                           &Counts::shared_requests, &Counts::bank_conflicts}) {
    tally.counts.*count += counts_.*count;
  }
}

void Counter::add_access(const Instruction* at, LaneMask lanes, const MemoryRequest& request) {
  if (request.space == Space::kShared) add_shared(request.low, at->immediate, lanes, request.bytes);
  if (!has_wide_address(request.space)) return;

  std::array<uint64_t, kLanes> addresses;
  size_t global_lanes = 0;
  LaneMask shared_lanes = 0;
  for (LaneMask rest = lanes; rest != 0; rest &= rest - 1) {
    const int lane = std::countr_zero(rest);
    const uint64_t address = request.wide_address(lane, at->immediate);
    if (space_of(address) == Space::kShared) shared_lanes |= 1U << lane;
    if (space_of(address) == Space::kGlobal) addresses[global_lanes++] = address;
  }
  if (shared_lanes != 0) add_shared(request.low, at->immediate, shared_lanes, request.bytes);
  add_global(std::span(addresses).first(global_lanes), request);
}

// Accesses are aligned, so each lies in one sector, and two are either the same or apart.
void Counter::add_global(std::span<uint64_t> addresses, const MemoryRequest& request) {
  if (!std::ranges::is_sorted(addresses)) std::ranges::sort(addresses);
  int64_t sectors = 0;
  int64_t watched_sectors = 0;
  int64_t watched_accesses = 0;
  uint64_t previous = ~uint64_t{0};
  uint64_t previous_watched = ~uint64_t{0};
  for (const uint64_t address : addresses) {
    sectors += address / kSectorBytes != previous / kSectorBytes ? 1 : 0;
    previous = address;
    if (address - tally.watched >= tally.watched_bytes) continue;
    watched_sectors += address / kSectorBytes != previous_watched / kSectorBytes ? 1 : 0;
    watched_accesses += address != previous_watched ? 1 : 0;
    previous_watched = address;
  }
  if (profile_ != nullptr) {
    profile_->add_access(addresses, sectors * int64_t{kSectorBytes},
                         request.access != Access::kRead);
  }
  if (request.access != Access::kRead) counts_.store_sectors += sectors;
  if (request.access == Access::kWrite) return;
  counts_.load_sectors += sectors;
  counts_.watched_sectors += watched_sectors;
  counts_.watched_bytes += watched_accesses * request.bytes;
}

// The lanes go in groups that could fill one row. A group takes as many passes as the most rows
// that it wants from one bank. Accesses are aligned, so a wide one's first bank speaks for the
// rest.
void Counter::add_shared(const uint32_t* low, uint32_t bias, LaneMask lanes, uint32_t bytes) {
  ++counts_.shared_requests;
  const uint32_t group = std::min<uint32_t>(kLanes, (1U << log_row_bytes_) / bytes);
  for (uint32_t first = 0; first < kLanes; first += group) {
    std::array<std::array<uint32_t, kBanks>, kLanes> rows;  // by pass, then bank
    std::array<uint8_t, kBanks> wanted{};
    uint8_t passes = 1;
    for (uint32_t lane = first; lane < first + group; ++lane) {
      if ((lanes >> lane & 1U) == 0) continue;
      const uint32_t offset = low[lane] + bias;
      const uint32_t bank = (offset >> log_bank_bytes_) % kBanks;
      const uint32_t row = offset >> log_row_bytes_;
      uint8_t pass = 0;
      while (pass < wanted[bank] && rows[pass][bank] != row) ++pass;
      if (pass < wanted[bank]) continue;
      rows[pass][bank] = row;
      passes = std::max(passes, ++wanted[bank]);
    }
    counts_.bank_conflicts += passes - 1;
  }
}

}  // namespace oldflame::emulator
