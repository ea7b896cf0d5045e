// Copies from one card to another.
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "runtime/buffer.hpp"
#include "runtime/stream.hpp"

namespace oldflame::runtime {

// One direction between two streams on different cards, which must outlive it. One thread at a time
// may use the link and its streams.
class Link {
 public:
  enum class Route {
    kDirect,
    // Through pinned memory, because:
    kStagedByDefault,  // OLDFLAME_DIRECT_COPIES is off, or OLDFLAME_SAFE is on
    kStagedNoAccess,   // the driver offers no peer access between these cards
    kStagedLossy,      // it does, but a direct copy did not arrive whole
  };

  // Card memory that the check of a direct route may overwrite, on each side.
  static constexpr size_t kProbeBytes = size_t{2} << 20;
  // A staged copy goes in pieces, so that one card sends the next while the other takes the last.
  static constexpr size_t kPieceBytes = size_t{2} << 20;
  static constexpr size_t kPieces = 4;

  // Chooses the route. Checking a direct one waits for both streams. Takes no card memory, and
  // throws OutOfMemory if host memory cannot be pinned.
  Link(Stream& source, DevicePtr source_probe, Stream& target, DevicePtr target_probe);
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;

  Route route() const { return route_; }

  // Reads after the source's queued work and writes after the target's, and before any later work
  // of each. The host does not wait.
  void copy(DevicePtr to, DevicePtr from, size_t bytes);

 private:
  Route choose_route(DevicePtr source_probe, DevicePtr target_probe);
  bool pattern_arrives(DevicePtr to, DevicePtr from);
  void copy_directly(DevicePtr to, DevicePtr from, size_t bytes);
  void copy_staged(DevicePtr to, DevicePtr from, size_t bytes);

  Stream& source_;
  Stream& target_;
  Event sent_;   // on the source
  Event ready_;  // on the target
  Route route_;
  std::optional<PinnedBuffer> staging_;
  std::vector<Event> taken_;  // for each piece of the staging memory: the target has read it
  size_t next_piece_ = 0;
};

}  // namespace oldflame::runtime
