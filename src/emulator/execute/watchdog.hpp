// Ends a launch that would outlast a display driver's patience, or that has failed elsewhere.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <span>
#include <unordered_map>

#include "emulator/execute/launch.hpp"
#include "emulator/execute/warp.hpp"

namespace oldflame::emulator {

// Thrown in the other threads once one of them has found a fault.
struct Cancelled : std::exception {};

// Estimates the card's time from below: at peak issue rate and bandwidth, with perfect caches.
class Watchdog {
 public:
  Watchdog(const Launch& launch, const cards::Card& card);

  // Adds a thread's work since its last report, and clears the traffic. Throws Error or Cancelled.
  void report(uint64_t warp_instructions, std::span<Touched> touched);
  void cancel() { cancelled_ = true; }

 private:
  const Launch& launch_;
  const cards::Card& card_;
  std::atomic<bool> cancelled_ = false;
  std::mutex mutex_;
  uint64_t instructions_ = 0;
  uint64_t bytes_ = 0;
  std::unordered_map<uint64_t, uint64_t> bytes_by_allocation_;
};

}  // namespace oldflame::emulator
