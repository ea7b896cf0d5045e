#include "emulator/execute/launch.hpp"

#include <algorithm>
#include <atomic>
#include <exception>
#include <mutex>

#include "emulator/execute/block_runner.hpp"
#include "emulator/execute/counter.hpp"
#include "emulator/execute/float_mode.hpp"
#include "emulator/execute/thread_pool.hpp"
#include "emulator/execute/watchdog.hpp"
#include "emulator/settings.hpp"

namespace oldflame::emulator {
namespace {

// Each thread keeps its runner, with its buffers and known intervals, from launch to launch.
struct Workers {
  ThreadPool pool{settings().threads};
  std::vector<std::unique_ptr<BlockRunner>> runners{static_cast<size_t>(settings().threads)};
};

class GridRun {
 public:
  GridRun(Launch& launch, const cards::Card& card, const GlobalMemory& memory)
      : launch_(launch), card_(card), memory_(memory), watchdog_(launch, card) {}

  void work(std::unique_ptr<BlockRunner>& runner) noexcept {
    uint64_t block = next_.fetch_add(batch_);
    if (block >= blocks_) return;
    try {
      const CardFloatMode mode;
      if (!runner) runner = std::make_unique<BlockRunner>();
      runner->begin_launch(launch_, card_, memory_, watchdog_);
      for (; block < blocks_; block = next_.fetch_add(batch_)) {
        for (const uint64_t end = std::min(block + batch_, blocks_); block < end; ++block) {
          runner->run_block(reverse_ ? blocks_ - 1 - block : block);
        }
      }
      runner->end_launch();
    } catch (const Cancelled&) {
      return;
    } catch (...) {
      fail(block);
    }
  }

  void finish() const {
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  void fail(uint64_t block) {
    next_ = blocks_;
    watchdog_.cancel();
    const std::scoped_lock lock(mutex_);
    if (failure_ && failed_block_ < block) return;
    failure_ = std::current_exception();
    failed_block_ = block;
  }

  Launch& launch_;
  const cards::Card& card_;
  const GlobalMemory& memory_;
  Watchdog watchdog_;
  uint64_t blocks_ = volume(launch_.grid);
  bool reverse_ = settings().reverse;
  // Neighbouring blocks write neighbouring bytes, so a thread takes several at once.
  uint64_t batch_ = std::clamp<uint64_t>(blocks_ / 16 / settings().threads, 1, 64);
  std::atomic<uint64_t> next_ = 0;
  std::mutex mutex_;
  std::exception_ptr failure_;
  uint64_t failed_block_ = 0;
};

void run_sample(Launch& launch, const cards::Card& card, const GlobalMemory& memory) {
  const CardFloatMode mode;
  Watchdog watchdog(launch, card);
  Profile profile(launch);
  const auto runner = std::make_unique<BlockRunner>();
  runner->begin_launch(launch, card, memory, watchdog, &profile);
  while (const std::optional<uint64_t> block = profile.begin_block()) {
    runner->run_block(*block);
    profile.end_block();
  }
  runner->end_launch();
}

}  // namespace

void run_launch(Launch& launch, const cards::Card& card, const GlobalMemory& memory) {
  // Never destroyed, since the host may call the driver from its own exit handlers.
  static Workers& workers = *new Workers;
  if (count_launch() && settings().profile != 0) return run_sample(launch, card, memory);
  GridRun grid(launch, card, memory);
  workers.pool.run(volume(launch.grid), [&](int thread) { grid.work(workers.runners[thread]); });
  grid.finish();
}

}  // namespace oldflame::emulator
