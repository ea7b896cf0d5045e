// Queues of work on a card, and marks in them. Failures throw std::runtime_error.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>

#include "driver/handles.hpp"
#include "runtime/device.hpp"

namespace oldflame::runtime {

using cuda::DevicePtr;

class Capture;
class Recording;

// Every kernel takes a parameter struct, then the index of the launch's first block.
struct Launch {
  cuda::Function function;
  unsigned blocks, threads;
  std::span<const std::byte> params;
  uint32_t first_block;
  double seconds = 0;  // estimated, at the card's rated speed
};

// Equally spaced runs of bytes, to be moved between a card and the host.
struct Runs {
  size_t bytes;  // of each
  size_t count = 1;
  size_t card_stride = 0;
  size_t host_stride = 0;

  bool empty() const { return bytes == 0 || count == 0; }
  // From the first byte on the card to past the last.
  size_t card_span() const { return empty() ? 0 : (count - 1) * card_stride + bytes; }
};

class Event {
 public:
  // Timed events cost a little more to record.
  explicit Event(Device& device, bool timed = false);

  // Whether the work before the last Stream::record() has finished; true if never recorded.
  bool done() const;
  void synchronize() const;
  // Both events are timed, recorded and done.
  double seconds_since(const Event& start) const;
  cuda::Event handle() const { return event_.get(); }

 private:
  friend class Stream;
  cuda::Context context_;
  Gate* gate_;
  driver::OwnedEvent event_;
};

// Calls queue work and return; only synchronize() waits, unless the card has other tenants. Host
// memory, pinned or not, may be used when the copy runs, so it must stay untouched until then.
class Stream {
 public:
  explicit Stream(Device& device);
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream();

  Device& device() const { return device_; }
  // For other libraries of the process. What they queue takes no turns.
  cuda::Stream handle() const { return stream_.get(); }

  void upload(DevicePtr to, const void* from, size_t bytes);
  void download(void* to, DevicePtr from, size_t bytes);
  void upload(DevicePtr to, const void* from, const Runs& runs);
  void download(void* to, DevicePtr from, const Runs& runs);
  // Within this card; the ranges must not overlap.
  void copy(DevicePtr to, DevicePtr from, size_t bytes);
  void fill(DevicePtr to, uint8_t value, size_t bytes);
  void launch(const Launch& launch);

  // The event must belong to this stream's card.
  void record(Event& event);
  // The event may belong to any card.
  void wait(const Event& event);
  // Whether all queued work has finished.
  bool idle();
  void synchronize();

  // What now holds back this stream's work, or null. Meanwhile idle() and synchronize() throw.
  Capture* capture() const { return capture_; }

 private:
  friend class Capture;
  friend class LaunchGraph;
  friend class Link;
  friend class Recording;
  friend class WholeLaunches;
  void spoil_recording();
  void refuse_if_capturing() const;
  // False, with nothing queued, if the driver cannot take these runs in one call.
  bool copy_at_once(const cuda::Copy2D& copy);

  Device& device_;
  cuda::Context context_;
  Gate& gate_;
  driver::OwnedStream stream_;
  Recording* recording_ = nullptr;
  std::atomic<Capture*> capture_ = nullptr;
  bool whole_launches_ = false;
};

// While this lives, the stream's launches still wait for their turns, but none is cut to fit one.
class WholeLaunches {
 public:
  explicit WholeLaunches(Stream& stream) : stream_(stream) { stream.whole_launches_ = true; }
  WholeLaunches(const WholeLaunches&) = delete;
  WholeLaunches& operator=(const WholeLaunches&) = delete;
  ~WholeLaunches() { stream_.whole_launches_ = false; }

 private:
  Stream& stream_;
};

}  // namespace oldflame::runtime
