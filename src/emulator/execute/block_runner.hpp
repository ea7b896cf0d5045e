// Runs thread blocks on one CPU thread: each warp in turn, up to the next barrier.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "emulator/execute/counter.hpp"
#include "emulator/execute/global_race_detector.hpp"
#include "emulator/execute/launch.hpp"
#include "emulator/execute/warp.hpp"
#include "emulator/execute/watchdog.hpp"

namespace oldflame::emulator {

class BlockRunner {
 public:
  void begin_launch(Launch& launch, const cards::Card& card, const GlobalMemory& memory,
                    Watchdog& watchdog, Profile* profile = nullptr);
  // Throws Error, saying where the kernel faulted and why.
  void run_block(uint64_t linear_id);
  void end_launch();

 private:
  struct alignas(64) Slot {
    std::array<uint32_t, kLanes> words;
  };

  // Where a warp stopped: at the end of a basic block, or nowhere once all lanes have returned.
  struct Stop {
    const BasicBlock* barrier;
    LaneMask votes;
  };

  void number_threads();
  void run_warps();
  Warp wake_warp(uint32_t index, bool first_time);
  Stop run_warp(uint32_t index, uint32_t first_block);
  [[nodiscard]] const Instruction* end_of(const BasicBlock& block) const;
  [[noreturn]] void fail_barrier(const BasicBlock& barrier, unsigned thread,
                                 const std::string& detail) const;
  [[noreturn]] void describe(const Fault& fault) const;
  void report();

  Block block_;
  Counter counter_;
  std::optional<GlobalRaceDetector> global_races_;
  const Launch* launch_ = nullptr;
  const Program* program_ = nullptr;
  Watchdog* watchdog_ = nullptr;
  Profile* profile_ = nullptr;
  uint32_t threads_ = 0;
  Extents numbered_block_{};
  uint64_t issued_ = 0;
  std::vector<Slot> registers_;
  std::vector<std::byte> shared_;
  std::vector<std::byte> local_;
};

}  // namespace oldflame::emulator
