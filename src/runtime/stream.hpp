// Queues of work on a card, and marks in them. Failures throw std::runtime_error.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "driver/handles.hpp"
#include "runtime/device.hpp"

namespace oldflame::runtime {

using cuda::DevicePtr;

class Recording;

// Every kernel takes a parameter struct, then the index of the launch's first block.
struct Launch {
  cuda::Function function;
  unsigned blocks, threads;
  std::span<const std::byte> params;
  uint32_t first_block;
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

 private:
  friend class Stream;
  cuda::Context context_;
  driver::OwnedEvent event_;
};

// Calls queue work and return; only synchronize() waits. Pinned host memory is read or written when
// the copy's turn comes, so it must stay untouched until then.
class Stream {
 public:
  explicit Stream(Device& device);
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream();

  Device& device() const { return device_; }

  void upload(DevicePtr to, const void* from, size_t bytes);
  void download(void* to, DevicePtr from, size_t bytes);
  // Within this card; the ranges must not overlap.
  void copy(DevicePtr to, DevicePtr from, size_t bytes);
  void fill(DevicePtr to, uint8_t value, size_t bytes);
  void launch(const Launch& launch);

  // The event must belong to this stream's card.
  void record(Event& event);
  // The event may belong to any card.
  void wait(const Event& event);
  void synchronize();

 private:
  friend class Recording;
  void spoil_recording();

  Device& device_;
  cuda::Context context_;
  driver::OwnedStream stream_;
  Recording* recording_ = nullptr;
};

}  // namespace oldflame::runtime
