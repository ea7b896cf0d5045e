// Finds races among one launch's accesses to global memory, and ld.global.nc of bytes that the
// launch writes.
//
// Within a block, accesses are ordered as those to shared memory are. An access of another block
// comes first if a fence follows it, that block then makes an atomic or volatile write, and this
// block has read that word in the same way. The order is not passed on through a third block.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <span>
#include <unordered_map>
#include <vector>

#include "emulator/execute/launch.hpp"
#include "emulator/execute/warp.hpp"

namespace oldflame::emulator {

// Relies on blocks running one at a time, and on each warp running from barrier to barrier.
class GlobalRaceDetector {
 public:
  GlobalRaceDetector(const Launch& launch, bool lanes_race)
      : launch_(launch), lanes_race_(lanes_race) {}

  void begin_block(uint64_t linear_id);
  void block_barrier();
  void warp_barrier();
  // One that reaches other blocks.
  void fence(uint32_t warp);
  // Comes before the access, which may overwrite its own address. Throws Fault.
  void examine(const Instruction* at, const Warp& warp, const MemoryRequest& request);

 private:
  // Atomic and volatile accesses are strong, and never race with each other.
  enum Kind : uint8_t { kWrite, kStrongWrite, kRead, kStrongRead, kReadOnlyLoad, kKinds };

  struct Visit {
    uint32_t time;  // 0 for none
    uint32_t block;
    LaneMask lanes;
    uint32_t instruction : 27;
    uint32_t warp : 5;
  };
  // For each kind, a visit of the last block to make one, and one of the block before it.
  using Cell = std::array<std::array<Visit, 2>, kKinds>;

  // A cell stands for as many bytes as the narrowest access to its page.
  static constexpr uint64_t kPageBytes = 128;
  using Page = std::vector<Cell>;

  // For each warp of a block, the time before which its accesses are visible to other blocks.
  using Clock = std::array<uint32_t, kMaxBlockThreads / kLanes>;
  struct Acquired {
    uint64_t word;
    uint32_t time, warp;
  };

  std::span<Cell> cells_of(uint64_t address, uint32_t bytes);
  [[nodiscard]] bool precedes(const Visit& earlier, const Visit& now) const;
  void remember(std::array<Visit, 2>& visits, const Visit& now) const;
  void acquire(uint64_t word, uint32_t warp);
  void release(uint64_t word, uint32_t warp);
  [[noreturn]] void fail(const Visit& now, Kind kind, const Visit& earlier, Kind earlier_kind,
                         uint64_t address, uint32_t bytes) const;

  const Launch& launch_;
  bool lanes_race_;  // from Volta on, the lanes of a warp are not in lockstep
  std::unordered_map<uint64_t, Page> pages_;
  std::unordered_map<uint64_t, std::map<uint32_t, Clock>> releases_;  // by word, then by block
  uint32_t time_ = 0;  // advances with each access, barrier and fence

  // Of the running block.
  uint32_t block_ = 0;
  uint32_t block_met_ = 0;
  uint32_t warp_met_ = 0;
  Clock fenced_{};  // each warp's last fence
  Clock met_before_fence_{};
  Clock published_{};  // what the fences before the last barrier cover
  std::vector<Acquired> acquired_;
};

}  // namespace oldflame::emulator
