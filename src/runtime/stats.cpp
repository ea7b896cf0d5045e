#include "runtime/stats.hpp"

#include <fmt/format.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <mutex>
#include <utility>

#include "runtime/log.hpp"
#include "runtime/settings.hpp"

namespace oldflame::runtime {
namespace {

using Clock = std::chrono::steady_clock;

struct Counters {
  std::atomic<int64_t> launches = 0;
  std::mutex mutex;  // guards the rest
  int64_t card_bytes = 0;
  Stats counted;  // but for its launches
  Stats flushed;
  Clock::time_point flushed_at;
  bool warned_of_file = false;

  Stats snapshot() const {
    return {launches.load(), counted.peak_bytes, counted.fallbacks, counted.replays};
  }
};

thread_local int uncounted_depth = 0;

Counters& counters() {
  // Never destroyed: hosts release tensors from their own static destructors.
  static Counters& instance = []() -> Counters& {
    std::atexit(flush_stats);
    // A forked child must not report its parent's counts a second time.
    pthread_atfork([] { counters().mutex.lock(); }, [] { counters().mutex.unlock(); },
                   [] {
                     counters().flushed = counters().snapshot();
                     counters().mutex.unlock();
                   });
    return *new Counters;
  }();
  return instance;
}

Stats difference(Stats now, const Stats& before) {
  now.launches -= before.launches;
  now.replays -= before.replays;
  now.peak_bytes -= before.peak_bytes;
  for (const auto& [name, count] : before.fallbacks) now.fallbacks[name] -= count;
  std::erase_if(now.fallbacks, [](const auto& entry) { return entry.second == 0; });
  return now;
}

void flush(Clock::duration least_interval) noexcept {
  Counters& state = counters();
  const std::scoped_lock lock(state.mutex);
  try {
    if (settings().stats_path.empty()) return;
    if (state.flushed.launches > 0 && Clock::now() - state.flushed_at < least_interval) return;
    const Stats now = state.snapshot();
    add_to_stats_file(settings().stats_path, difference(now, state.flushed));
    state.flushed = now;
    state.flushed_at = Clock::now();
  } catch (const std::exception& error) {
    if (!std::exchange(state.warned_of_file, true)) log_warning(error.what());
  }
}

}  // namespace

Stats stats() {
  const std::scoped_lock lock(counters().mutex);
  return counters().snapshot();
}

void count_launches(int64_t count) {
  if (uncounted_depth == 0) counters().launches.fetch_add(count, std::memory_order_relaxed);
}

void count_replay() {
  const std::scoped_lock lock(counters().mutex);
  if (uncounted_depth == 0) ++counters().counted.replays;
}

void count_card_bytes(int64_t change) {
  Counters& state = counters();
  const std::scoped_lock lock(state.mutex);
  state.card_bytes += change;
  state.counted.peak_bytes = std::max(state.counted.peak_bytes, state.card_bytes);
}

void count_fallback(const std::string& operator_name, const std::string& reason) {
  const std::scoped_lock lock(counters().mutex);
  if (counters().counted.fallbacks[operator_name]++ == 0) {
    log_warning(fmt::format("{} runs on the CPU: {}", operator_name, reason));
  }
}

UncountedLaunches::UncountedLaunches() { ++uncounted_depth; }
UncountedLaunches::~UncountedLaunches() { --uncounted_depth; }

void flush_stats() noexcept { flush({}); }
void flush_stats_if_due() noexcept { flush(std::chrono::seconds(1)); }

}  // namespace oldflame::runtime
