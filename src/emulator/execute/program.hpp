// A kernel in the form that runs.
//
// A warp's register file is an array of slots, each holding one 32-bit word for all 32 lanes. A
// 64-bit register takes two slots, a predicate is a word of all ones or zeros, and the bits above a
// 16-bit value are arbitrary.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

// Before a loop in which no lane depends on another, so that it vectorises without alias checks.
#ifdef __clang__
#define OLDFLAME_INDEPENDENT_LANES _Pragma("clang loop vectorize(assume_safety)")
#else
#define OLDFLAME_INDEPENDENT_LANES _Pragma("GCC ivdep")
#endif

namespace oldflame::emulator {

inline constexpr int kLanes = 32;
using LaneMask = uint32_t;
inline constexpr LaneMask kAllLanes = ~LaneMask{0};

// For one block. Volta allows more only after a call that we do not use.
inline constexpr uint32_t kMaxSharedBytes = 48 * 1024;

inline constexpr size_t kSlotBytes = kLanes * sizeof(uint32_t);
// Operands count in units of 8 bytes, the largest scale of an x86 address.
inline constexpr size_t kOperandUnit = 8;
inline constexpr size_t kMaxSlots = 65536 * kOperandUnit / kSlotBytes;
// The first slots take the results of a diverged warp, before the active lanes are merged. The
// program's constants follow them.
inline constexpr size_t kScratchSlots = 8;

struct Instruction;
struct Warp;

// Runs one instruction and jumps to the next one's handler. The last handler of a basic block
// returns the lanes for which the block's condition holds. Unless `diverged`, no other lane of the
// warp will run again, so results may overwrite whole slots.
using Handler = LaneMask (*)(const Instruction* at, std::byte* registers, Warp& warp,
                             bool diverged);

struct alignas(32) Instruction {
  // Results come first. Further operands continue in the next instruction, which does nothing.
  static constexpr size_t kOperands = 10;

  Handler run;
  std::array<uint16_t, kOperands> operands;
  uint32_t immediate;
};

// How a basic block ends. The four barriers continue at `next`.
enum class Exit : uint8_t {
  kJump,
  kBranch,
  kReturn,
  kTrap,
  kBarrier,
  kBarrierCount,
  kBarrierAll,
  kBarrierAny,
};

struct BasicBlock {
  uint32_t first;  // instructions
  uint32_t last;
  uint32_t next;  // basic blocks
  uint32_t taken;
  uint32_t issued;  // instructions that a card could not avoid issuing
  Exit exit;
  bool only_returns;
};

struct SharedVariable {
  std::string name;
  uint32_t offset;
  uint32_t bytes;
};

// Special registers, numbered for the instructions that read them.
enum LaneValue : uint8_t { kThreadX, kThreadY, kThreadZ, kLaneId, kWarpId, kLaneValues };
enum BlockValue : uint8_t {
  kBlockId = 0,
  kBlockSize = 3,
  kGridSize = 6,
  kDynamicSharedBytes = 9,
  kBarrierResult = 10,
  kBlockValues = 11,
};

// What a load or store promises about other threads' accesses to the same bytes.
enum class Coherence : uint8_t {
  kWeak,
  kStrong,    // volatile, or with a memory order
  kReadOnly,  // ld.global.nc
};

struct Program {
  uint64_t serial = 0;  // unique in the process
  std::string name;
  uint64_t checksum = 0;  // the sum of the bytes of its PTX body, which tells namesakes apart
  std::vector<Instruction> code;
  std::vector<int> lines;             // in the PTX, for each instruction
  std::vector<Coherence> coherences;  // likewise
  // Ordered so that running the earliest waiting block first makes lanes reconverge.
  std::vector<BasicBlock> blocks;
  std::vector<uint32_t> constants;
  size_t slots = 0;
  bool has_barrier = false;

  uint32_t local_bytes = 0;  // for each thread
  // Shared variables lie apart, so that running off one cannot go unnoticed in the next.
  std::vector<SharedVariable> shared_variables;
  uint32_t dynamic_shared_offset = 0;
  uint32_t static_shared_bytes = 0;  // as a card would pack them
  uint32_t shared_granule = 16;      // the narrowest access that may reach shared memory

  [[nodiscard]] int line_of(const Instruction* at) const { return lines[at - code.data()]; }
};

}  // namespace oldflame::emulator
