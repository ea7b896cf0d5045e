#include "emulator/execute/warp.hpp"

#include <bit>

#include "emulator/error.hpp"
#include "emulator/execute/counter.hpp"
#include "emulator/execute/global_race_detector.hpp"

namespace oldflame::emulator {
namespace {

// One lane's share of a memory instruction.
struct LaneAccess {
  const Instruction* at;
  Warp& warp;
  const MemoryRequest& request;
  unsigned lane;
  Space space;
  uint64_t address;

  [[noreturn]] void fail(Result code, std::string_view problem, std::string_view detail) const {
    constexpr std::array<std::string_view, 4> kNames = {"global", "shared", "local", "parameter"};
    throw Fault(
        code, at, warp.index * kLanes + lane,
        text_of("{} {}-byte {} {} at {:#x}{}", problem, request.bytes,
                kNames.at(static_cast<size_t>(space)), name_of(request.access), address, detail));
  }

  void leave_generic_space() {
    space = space_of(address);
    if (space != Space::kGlobal) address = static_cast<uint32_t>(address);
  }

  [[nodiscard]] std::byte* find_global() const {
    Touched* touched = warp.block->touch(address);
    if (touched == nullptr) {
      fail(Result::kIllegalAddress, "out-of-bounds", ", which is in no allocation of this card");
    }
    const Allocation& allocation = touched->allocation;
    if (!allocation.holds(address, request.bytes)) {
      fail(Result::kIllegalAddress, "out-of-bounds",
           text_of(", offset {} of an allocation of {} bytes",
                   static_cast<int64_t>(address - allocation.address), allocation.bytes));
    }
    touched->traffic += request.bytes;
    return allocation.host + (address - allocation.address);
  }

  [[nodiscard]] std::byte* find() const {
    if (address % request.bytes != 0) fail(Result::kMisalignedAddress, "misaligned", "");
    if (space == Space::kGlobal) return find_global();
    const Block& block = *warp.block;
    std::span<std::byte> memory = space == Space::kShared ? block.shared : block.parameters;
    if (space == Space::kLocal) {
      memory = {warp.local + size_t{lane} * block.local_bytes, block.local_bytes};
    }
    if (space == Space::kParameter && request.access != Access::kRead) {
      fail(Result::kIllegalAddress, "forbidden", "");
    }
    if (address + request.bytes > memory.size()) fail(Result::kIllegalAddress, "out-of-bounds", "");
    return memory.data() + address;
  }
};

[[noreturn]] void fail_collective(const Instruction* at, const Warp& warp, unsigned lane,
                                  const std::string& what) {
  throw Fault(Result::kIllegalInstruction, at, warp.index * kLanes + lane, what);
}

}  // namespace

Touched* Block::touch_first(uint64_t address) {
  const Allocation* allocation = global->near(address);
  return allocation == nullptr ? nullptr : &touched.emplace_back(*allocation, 0);
}

void resolve(const Instruction* at, Warp& warp, const MemoryRequest& request, LanePointers& found) {
  std::array<uint32_t, kLanes> shared_offsets{};
  LaneMask shared_lanes = 0;
  for (LaneMask rest = warp.active; rest != 0; rest &= rest - 1) {
    const unsigned lane = std::countr_zero(rest);
    LaneAccess access{at, warp, request, lane, request.space, request.low[lane] + at->immediate};
    if (request.high != nullptr) access.address = request.wide_address(lane, at->immediate);
    if (access.space == Space::kGeneric) access.leave_generic_space();
    found[lane] = access.find();
    if (access.space == Space::kShared) {
      shared_offsets[lane] = static_cast<uint32_t>(access.address);
      shared_lanes |= 1U << lane;
    }
  }
  if (shared_lanes != 0) {
    warp.block->checker.record({at, shared_lanes, static_cast<uint8_t>(warp.index),
                                static_cast<uint8_t>(request.bytes), request.access},
                               shared_offsets.data());
  }
}

void observe(const Instruction* at, const Warp& warp, const MemoryRequest& request) {
  const Block& block = *warp.block;
  if (block.counter != nullptr) block.counter->add_access(at, warp.active, request);
  if (block.global_races != nullptr) block.global_races->examine(at, warp, request);
}

void check_members(const Instruction* at, const Warp& warp, const uint32_t* members) {
  for (LaneMask rest = warp.active; rest != 0;) {
    const unsigned lane = std::countr_zero(rest);
    const LaneMask named = members[lane] & warp.present;
    if ((named >> lane & 1U) == 0) {
      fail_collective(at, warp, lane,
                      text_of("lane {} is not in its own mask {:#010x}", lane, members[lane]));
    }
    LaneMask arrived = 0;
    for (unsigned other = 0; other < kLanes; ++other) {
      if (members[other] == members[lane]) arrived |= 1U << other;
    }
    if (const LaneMask missing = named & ~(arrived & warp.active); missing != 0) {
      fail_collective(at, warp, lane,
                      text_of("missing lanes {:#010x} in a warp instruction with mask {:#010x}",
                              missing, members[lane]));
    }
    rest &= ~named;
  }
}

void check_whole_warp(const Instruction* at, const Warp& warp) {
  if (warp.active == kAllLanes) return;
  fail_collective(
      at, warp, std::countr_zero(warp.active),
      text_of("missing lanes {:#010x} in an instruction that needs the whole warp", ~warp.active));
}

}  // namespace oldflame::emulator
