// Counts what kernels do, between oldflameEmulatorStartCounting and oldflameEmulatorStopCounting.
#pragma once

#include <cstdint>
#include <span>

#include "abi/cuda.hpp"
#include "emulator/execute/launch.hpp"
#include "emulator/execute/profile.hpp"
#include "emulator/execute/warp.hpp"

namespace oldflame::emulator {

// The caller must keep launches out during these two.
void start_counting(uint64_t watched, uint64_t watched_bytes);
cuda::Counts stop_counting();

// False while counting is off.
bool count_launch();

// One CPU thread's share of a launch.
class Counter {
 public:
  // False, and nothing is to be added, while counting is off.
  bool begin_launch(const Launch& launch, const cards::Card& card, Profile* profile);
  void add_instructions(uint64_t count) { counts_.instructions += static_cast<int64_t>(count); }
  // Comes before the access, which may overwrite its own address. An atomic loads and stores.
  void add_access(const Instruction* at, LaneMask lanes, const MemoryRequest& request);
  void end_launch();

 private:
  void add_global(std::span<uint64_t> addresses, const MemoryRequest& request);
  void add_shared(const uint32_t* low, uint32_t bias, LaneMask lanes, uint32_t bytes);

  cuda::Counts counts_{};
  Profile* profile_ = nullptr;
  uint32_t log_bank_bytes_ = 0;
  uint32_t log_row_bytes_ = 0;  // what all the banks deliver in one pass
};

}  // namespace oldflame::emulator
