#include "emulator/execute/watchdog.hpp"

#include <algorithm>
#include <utility>

#include "emulator/error.hpp"
#include "emulator/settings.hpp"

namespace oldflame::emulator {
namespace {

// No multiprocessor has more than four schedulers, each issuing two instructions of one warp.
constexpr uint64_t kSchedulers = 4;
constexpr uint64_t kIssuesPerScheduler = 2;

double instructions_per_second(const Launch& launch, const cards::Card& card) {
  const uint64_t blocks = std::min<uint64_t>(volume(launch.grid), 1U << 20U);
  const uint64_t multiprocessors = std::min<uint64_t>(blocks, card.multiprocessors);
  const uint64_t schedulers =
      std::min(kSchedulers * multiprocessors, blocks * launch.warps_per_block());
  return static_cast<double>(schedulers * kIssuesPerScheduler) * card.clock_mhz * 1e6;
}

double bytes_per_second(const cards::Card& card) {
  return 2e6 * card.memory_clock_mhz * card.memory_bus_bits / 8;
}

}  // namespace

Watchdog::Watchdog(const Launch& launch, const cards::Card& card) : launch_(launch), card_(card) {}

void Watchdog::report(uint64_t warp_instructions, std::span<Touched> touched) {
  if (cancelled_) throw Cancelled();
  if (!card_.has_watchdog) return;
  const std::scoped_lock lock(mutex_);
  instructions_ += warp_instructions;
  for (Touched& entry : touched) {
    // Traffic beyond an allocation's size repeats bytes, which a cache might hold.
    uint64_t& counted = bytes_by_allocation_[entry.allocation.address];
    const uint64_t fresh =
        std::min(std::exchange(entry.traffic, 0), entry.allocation.bytes - counted);
    counted += fresh;
    bytes_ += fresh;
  }
  const double seconds =
      std::max(static_cast<double>(instructions_) / instructions_per_second(launch_, card_),
               static_cast<double>(bytes_) / bytes_per_second(card_));
  if (seconds > settings().watchdog_seconds) {
    refuse(Result::kLaunchTimeout,
           "kernel {}: the display watchdog ends it: {} warp instructions and {} bytes take a {} "
           "over {:g} ms",
           launch_.program->name, instructions_, bytes_, card_.name,
           settings().watchdog_seconds * 1000);
  }
}

}  // namespace oldflame::emulator
