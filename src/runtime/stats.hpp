// The counters behind --stats, and the file in which processes add them up.
#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace oldflame::runtime {

struct Stats {
  int64_t launches = 0;                             // kernels run, replayed ones included
  int64_t peak_bytes = 0;                           // most card memory held at once
  std::map<std::string, int64_t> fallbacks;         // operator name -> times it was left to the CPU
  int64_t replays = 0;                              // CUDA graphs launched
  std::map<std::string, int64_t> launches_by_card;  // by PCI address
};

// This process's counts.
Stats stats();

void count_launches(const std::string& pci_address, int64_t count);
// One submission of recorded launches, which are counted apart.
void count_replay();
void count_card_bytes(int64_t change);
// Also warns, the first time for each operator.
void count_fallback(const std::string& operator_name, const std::string& reason);
// What a host says instead under --strict.
std::string strict_refusal(const std::string& work);

// Launches by this thread go uncounted while one of these lives, so that a self-check cannot pass
// for work of the host's.
class UncountedLaunches {
 public:
  UncountedLaunches();
  UncountedLaunches(const UncountedLaunches&) = delete;
  UncountedLaunches& operator=(const UncountedLaunches&) = delete;
  ~UncountedLaunches();
};

// Adds what has been counted since the last flush to the OLDFLAME_STATS file, if one is set. This
// happens at exit by itself, and only then if it names a pipe or a terminal. A failure is a
// warning.
void flush_stats() noexcept;
// flush_stats(), as often as takes a hundredth of the time, and at least once a second. Hosts call
// it after each batch of work, so that a process that is killed has still been counted.
void flush_stats_if_due() noexcept;

// The launcher sets this to the file that it counts in, so that the processes under it can tell
// that file from one that the user names.
inline constexpr const char* kLauncherStatsVariable = "OLDFLAME_RUN_STATS";
// Empty if there is no launcher.
std::string launcher_stats_path();

// A missing or empty file reads as zeros. All three lock the file and throw std::runtime_error.
// They leave a file as it is if it holds anything but statistics.
Stats read_stats_file(const std::string& path);
void reset_stats_file(const std::string& path);
void add_to_stats_file(const std::string& path, const Stats& change);

// Writes what the file would hold to a stream.
void print_stats(int descriptor, const Stats& stats);

}  // namespace oldflame::runtime
