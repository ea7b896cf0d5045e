// Checks every access that a block makes to shared memory.
//
// Examining each byte costs far more than the access itself, but blocks repeat the same addresses.
// So the accesses of an interval, the time between two barriers, are only logged and hashed. A new
// interval goes through RaceDetector; a known one has no races, and only needs the bytes that it
// reads to have been written.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <unordered_map>

#include "emulator/execute/race_detector.hpp"

namespace oldflame::emulator {

class SharedChecker {
 public:
  void begin_launch(const SharedLayout& layout);
  void begin_block();
  // Throws Fault for the first bad access since the previous call.
  void end_interval();

  // Always inlined, so that each build of the handlers vectorises its own copy.
  [[gnu::always_inline]] void record(const SharedEvent& event, const uint32_t* offsets) {
    if (logged_ == kLogCapacity) examine_log();
    LoggedEvent& entry = (*log_)[logged_++];
    entry.event = event;
    OLDFLAME_INDEPENDENT_LANES
    for (int lane = 0; lane < kLanes; ++lane) {
      entry.offsets[lane] = offsets[lane];
      const uint32_t mixed = (digest_.offsets[lane] ^ offsets[lane]) * 0x9E3779B1U;
      digest_.offsets[lane] = mixed ^ mixed >> 15U;
    }
    digest_.events = mix(mix(digest_.events, reinterpret_cast<uintptr_t>(event.at)),
                         uint64_t{event.warp} << 32U | event.lanes);
  }

 private:
  static constexpr size_t kLogCapacity = 16384;
  static constexpr size_t kMaxRememberedBytes = size_t{32} << 20U;
  using Log = std::array<LoggedEvent, kLogCapacity>;

  struct Digest {
    std::array<uint32_t, kLanes> offsets;
    uint64_t events;
    bool operator==(const Digest&) const = default;
  };
  struct DigestHash {
    size_t operator()(const Digest& digest) const;
  };

  [[gnu::always_inline]] static uint64_t mix(uint64_t state, uint64_t value) {
    const uint64_t mixed = (state ^ value) * 0x9E3779B97F4A7C15U;
    return mixed ^ mixed >> 29U;
  }

  void reset_interval();
  void examine_log();
  void remember(const Footprint& footprint);

  alignas(32) Digest digest_{};
  std::unique_ptr<Log> log_ = std::make_unique_for_overwrite<Log>();
  size_t logged_ = 0;
  bool examining_ = false;  // part of this interval has gone through the detector
  SharedLayout layout_{};
  Bitmap written_;  // by this block's earlier intervals
  RaceDetector detector_;
  std::unordered_map<Digest, Footprint, DigestHash> known_;
  size_t remembered_bytes_ = 0;
};

}  // namespace oldflame::emulator
