#include "runtime/stats.hpp"

#include <fmt/format.h>
#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <mutex>
#include <utility>

#include "base/files.hpp"
#include "runtime/log.hpp"
#include "runtime/settings.hpp"

namespace oldflame::runtime {
namespace {

using Clock = std::chrono::steady_clock;

// Flushes take at most one part in so many of a process's time.
constexpr int kTimePerFlushTime = 100;

struct Counters {
  std::mutex mutex;  // guards the rest
  int64_t card_bytes = 0;
  Stats counted;
  Stats flushed;
  Clock::time_point flushed_at;
  Clock::duration flush_interval = std::chrono::seconds(1);  // until a flush has been timed
  bool warned_of_file = false;
};

thread_local int uncounted_depth = 0;

enum class Occasion { kIfDue, kNow, kExit };

void flush(Occasion occasion) noexcept;

Counters& counters() {
  // Never destroyed: hosts release tensors from their own static destructors.
  static Counters& instance = []() -> Counters& {
    std::atexit([] { flush(Occasion::kExit); });
    // A forked child must not report its parent's counts a second time.
    pthread_atfork([] { counters().mutex.lock(); }, [] { counters().mutex.unlock(); },
                   [] {
                     counters().flushed = counters().counted;
                     counters().mutex.unlock();
                   });
    return *new Counters;
  }();
  return instance;
}

void subtract(std::map<std::string, int64_t>& now, const std::map<std::string, int64_t>& before) {
  for (const auto& [name, count] : before) now[name] -= count;
  std::erase_if(now, [](const auto& entry) { return entry.second == 0; });
}

Stats difference(Stats now, const Stats& before) {
  now.launches -= before.launches;
  now.replays -= before.replays;
  now.peak_bytes -= before.peak_bytes;
  subtract(now.fallbacks, before.fallbacks);
  subtract(now.launches_by_card, before.launches_by_card);
  return now;
}

// A process may outlive its launcher, and so the launcher's private file.
bool is_left_over(const std::filesystem::path& path) {
  return path.string() == launcher_stats_path() && !std::filesystem::exists(path.parent_path());
}

void flush(Occasion occasion) noexcept {
  Counters& state = counters();
  const std::scoped_lock lock(state.mutex);
  try {
    const std::string& path = settings().stats_path;
    if (path.empty()) return;
    const Clock::time_point start = Clock::now();
    if (occasion == Occasion::kIfDue && state.flushed.launches > 0 &&
        start - state.flushed_at < state.flush_interval) {
      return;
    }
    if (base::is_stream(path)) {
      if (occasion != Occasion::kExit) return;
      std::fflush(stdout);  // the host's own output comes first
      print_stats(base::open_stream(path).get(), difference(state.counted, state.flushed));
    } else if (!is_left_over(path)) {
      add_to_stats_file(path, difference(state.counted, state.flushed));
    }
    state.flushed = state.counted;
    state.flushed_at = Clock::now();
    // The quickest, since any one may have waited for the lock or for a processor.
    state.flush_interval =
        std::min(state.flush_interval, kTimePerFlushTime * (state.flushed_at - start));
  } catch (const std::exception& error) {
    if (!std::exchange(state.warned_of_file, true)) log_warning(error.what());
  }
}

}  // namespace

Stats stats() {
  const std::scoped_lock lock(counters().mutex);
  return counters().counted;
}

void count_launches(const std::string& pci_address, int64_t count) {
  if (uncounted_depth > 0) return;
  Counters& state = counters();
  const std::scoped_lock lock(state.mutex);
  state.counted.launches += count;
  state.counted.launches_by_card[pci_address] += count;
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

std::string strict_refusal(const std::string& work) {
  return work +
         " would run on the CPU, which --strict (OLDFLAME_STRICT) forbids. Leave the option out to "
         "allow it.";
}

void count_fallback(const std::string& operator_name, const std::string& reason) {
  const std::scoped_lock lock(counters().mutex);
  if (counters().counted.fallbacks[operator_name]++ == 0) {
    log_warning(fmt::format("{} runs on the CPU: {}", operator_name, reason));
  }
}

UncountedLaunches::UncountedLaunches() { ++uncounted_depth; }
UncountedLaunches::~UncountedLaunches() { --uncounted_depth; }

void flush_stats() noexcept { flush(Occasion::kNow); }
void flush_stats_if_due() noexcept { flush(Occasion::kIfDue); }

std::string launcher_stats_path() {
  const char* const path = std::getenv(kLauncherStatsVariable);
  return path != nullptr ? path : "";
}

}  // namespace oldflame::runtime
