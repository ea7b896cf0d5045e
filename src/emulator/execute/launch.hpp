// Runs one kernel launch on all cores.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "cards/emulation.hpp"
#include "emulator/execute/global_memory.hpp"
#include "emulator/execute/program.hpp"

namespace oldflame::emulator {

using Extents = std::array<uint32_t, 3>;

constexpr uint64_t volume(const Extents& extents) {
  return uint64_t{extents[0]} * extents[1] * extents[2];
}

constexpr Extents coordinates(uint64_t linear, const Extents& extents) {
  const uint64_t row = linear / extents[0];
  return {static_cast<uint32_t>(linear % extents[0]), static_cast<uint32_t>(row % extents[1]),
          static_cast<uint32_t>(row / extents[1])};
}

struct Launch {
  std::shared_ptr<const Program> program;
  Extents grid;
  Extents block;
  uint32_t dynamic_shared_bytes;
  std::vector<std::byte> parameters;  // complemented
  bool wide_banks = false;            // as cuFuncSetSharedMemConfig asked

  [[nodiscard]] uint32_t warps_per_block() const { return (volume(block) + kLanes - 1) / kLanes; }
};

// Throws Error if the kernel faults. The caller must keep other launches out meanwhile.
void run_launch(Launch& launch, const cards::Card& card, const GlobalMemory& memory);

}  // namespace oldflame::emulator
