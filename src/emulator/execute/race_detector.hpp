// Finds races, reads of unwritten bytes and strays among the shared-memory accesses that a block
// makes between two barriers.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "emulator/execute/fault.hpp"
#include "emulator/execute/program.hpp"

namespace oldflame::emulator {

// One bit for each granule of Program::shared_granule bytes.
using Bitmap = std::vector<uint64_t>;

struct SharedLayout {
  const Program* program;
  uint32_t dynamic_bytes;
  bool lanes_race;  // from Volta on, the lanes of a warp are not in lockstep

  [[nodiscard]] uint32_t bytes() const { return program->dynamic_shared_offset + dynamic_bytes; }
  [[nodiscard]] size_t bitmap_words() const { return bytes() / program->shared_granule / 64 + 1; }
};

struct SharedEvent {
  const Instruction* at;
  LaneMask lanes;
  uint8_t warp;
  uint8_t bytes;  // 0 for a warp barrier, whose "offsets" are the lanes' member masks
  Access access;
};

struct alignas(32) LoggedEvent {
  std::array<uint32_t, kLanes> offsets;
  SharedEvent event;
};

struct Footprint {
  Bitmap needs;  // read before the interval wrote it
  Bitmap writes;
};

// Relies on each warp running its whole interval before the next one starts.
class RaceDetector {
 public:
  void begin_interval(const SharedLayout& layout);
  // Throws Fault. `written` is what earlier intervals wrote.
  void examine(const LoggedEvent& logged, const Bitmap& written);
  [[nodiscard]] const Footprint& footprint() const { return footprint_; }

 private:
  // The first warp that made one kind of access to a granule in this interval. Later warps need no
  // record: whatever conflicts with them conflicts with the first warp too.
  struct Visit {
    uint32_t time;
    LaneMask lanes;
    uint32_t instruction : 27;
    uint32_t warp : 5;
  };

  void synchronise(const LoggedEvent& logged);
  void check_bounds(const SharedEvent& event, unsigned lane, uint32_t offset) const;
  void check_order(const SharedEvent& event, unsigned lane, uint32_t granule, Access earlier) const;
  void visit(const SharedEvent& event, unsigned lane, uint32_t granule, const Bitmap& written);
  [[noreturn]] void fail(cuda::Result code, const SharedEvent& event, unsigned lane,
                         uint32_t offset, const char* problem,
                         const std::string& detail = {}) const;

  SharedLayout layout_{};
  Footprint footprint_;
  std::vector<std::array<Visit, 3>> visits_;  // by granule, then by Access
  uint32_t time_ = 0;                         // advances with each interval and warp barrier
  uint32_t interval_start_ = 0;
  // When all lanes, and each pair of lanes, last met. Times left by earlier warps precede all of
  // the present warp's accesses, so they order nothing.
  uint32_t all_met_ = 0;
  std::array<std::array<uint32_t, kLanes>, kLanes> met_{};
};

}  // namespace oldflame::emulator
