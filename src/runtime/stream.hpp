// Queues of work on a card, and marks in them. Failures throw std::runtime_error.
#pragma once

#include <cstddef>
#include <cstdint>

#include "driver/handles.hpp"
#include "runtime/device.hpp"

namespace oldflame::runtime {

using cuda::DevicePtr;

class Event {
 public:
  explicit Event(Device& device);

  // Whether the work before the last Stream::record() has finished; true if never recorded.
  bool done() const;
  void synchronize() const;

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
  void launch(cuda::Function function, unsigned blocks, unsigned threads, void** arguments);

  // The event must belong to this stream's card.
  void record(Event& event);
  // The event may belong to any card.
  void wait(const Event& event);
  void synchronize();

 private:
  Device& device_;
  cuda::Context context_;
  driver::OwnedStream stream_;
};

}  // namespace oldflame::runtime
