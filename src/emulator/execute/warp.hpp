// What handlers see of the warp and block that they run in.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "emulator/execute/fault.hpp"
#include "emulator/execute/global_memory.hpp"
#include "emulator/execute/program.hpp"
#include "emulator/execute/shared_checker.hpp"

namespace oldflame::emulator {

inline constexpr unsigned kMaxBlockThreads = 1024;

class Counter;
class GlobalRaceDetector;

// An allocation that the running launch has touched.
struct Touched {
  Allocation allocation;
  uint64_t traffic;  // bytes moved
};

// Every kind of memory here holds complemented bytes; see global_memory.hpp.
struct Block {
  // Null unless `address` lies in a live allocation, or near one.
  [[gnu::always_inline]] Touched* touch(uint64_t address) {
    for (Touched& entry : touched) {
      if (GlobalMemory::same_window(entry.allocation.address, address)) return &entry;
    }
    return touch_first(address);
  }
  Touched* touch_first(uint64_t address);

  SharedChecker checker;
  std::span<std::byte> parameters;
  std::span<std::byte> shared;
  const GlobalMemory* global = nullptr;
  std::vector<Touched> touched;
  Counter* counter = nullptr;                  // unless counting
  GlobalRaceDetector* global_races = nullptr;  // unless asked for
  bool observed = false;                       // by either of them
  uint32_t local_bytes = 0;
  std::array<uint32_t, kBlockValues> values{};
  std::array<std::array<uint32_t, kMaxBlockThreads>, kLaneValues> lane_values{};
};

struct Warp {
  LaneMask active = 0;
  LaneMask present = 0;  // all, except in the last warp of some blocks
  uint32_t index = 0;
  std::byte* local = nullptr;  // Block::local_bytes for each lane in turn
  Block* block = nullptr;
};

enum class Space : uint8_t { kGlobal, kShared, kLocal, kParameter, kGeneric };

constexpr bool has_wide_address(Space space) {
  return space == Space::kGlobal || space == Space::kGeneric;
}

// The upper word of generic addresses into shared, local or parameter space.
constexpr uint32_t window_of(Space space) { return 0x7F00 + 0x10 * static_cast<uint32_t>(space); }

constexpr uint64_t generic_address(Space space, uint32_t offset) {
  return uint64_t{window_of(space)} << 32U | offset;
}

constexpr Space space_of(uint64_t generic) {
  for (const Space windowed : {Space::kShared, Space::kLocal, Space::kParameter}) {
    if (generic >> 32U == window_of(windowed)) return windowed;
  }
  return Space::kGlobal;
}

struct MemoryRequest {
  Space space;
  Access access;
  uint32_t bytes;
  const uint32_t* low;   // of each lane's address, before the instruction's immediate is added
  const uint32_t* high;  // null in the spaces that have 32-bit addresses

  [[nodiscard]] uint64_t wide_address(unsigned lane, uint32_t immediate) const {
    return (uint64_t{high[lane]} << 32U | low[lane]) + static_cast<int32_t>(immediate);
  }
};

using LanePointers = std::array<std::byte*, kLanes>;

// Checks the active lanes' addresses one by one and finds their bytes, or throws Fault.
void resolve(const Instruction* at, Warp& warp, const MemoryRequest& request, LanePointers& found);

// Shows an access to the block's counter and detector, before it is made. May throw Fault.
void observe(const Instruction* at, const Warp& warp, const MemoryRequest& request);

// Throws Fault unless the lanes that each active lane names in `members` are active too, and name
// the same lanes.
void check_members(const Instruction* at, const Warp& warp, const uint32_t* members);
void check_whole_warp(const Instruction* at, const Warp& warp);

}  // namespace oldflame::emulator
