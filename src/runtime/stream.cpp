#include "runtime/stream.hpp"

#include "runtime/stats.hpp"

namespace oldflame::runtime {

using driver::ContextScope;

Event::Event(Device& device) : context_(device.context()) {
  const ContextScope scope(context_);
  cuda::Event event = nullptr;
  OLDFLAME_DRIVER_CALL(cuEventCreate, &event, cuda::kEventDisableTiming);
  event_ = {context_, event};
}

bool Event::done() const {
  const ContextScope scope(context_);
  const cuda::Result result = driver::api().cuEventQuery(event_.get());
  if (result == cuda::Result::kNotReady) return false;
  driver::check(result, "cuEventQuery");
  return true;
}

void Event::synchronize() const {
  const ContextScope scope(context_);
  OLDFLAME_DRIVER_CALL(cuEventSynchronize, event_.get());
}

Stream::Stream(Device& device) : device_(device), context_(device.context()) {
  const ContextScope scope(context_);
  cuda::Stream stream = nullptr;
  OLDFLAME_DRIVER_CALL(cuStreamCreate, &stream, cuda::kStreamNonBlocking);
  stream_ = {context_, stream};
}

// The allocator takes a stream's address for its identity, which is sound only if no work outlives
// the stream.
Stream::~Stream() {
  try {
    synchronize();
  } catch (const driver::Error&) {  // NOLINT(bugprone-empty-catch): a lost context has no work
  }
}

void Stream::upload(DevicePtr to, const void* from, size_t bytes) {
  if (bytes == 0) return;
  const ContextScope scope(context_);
  OLDFLAME_DRIVER_CALL(cuMemcpyHtoDAsync_v2, to, from, bytes, stream_.get());
}

void Stream::download(void* to, DevicePtr from, size_t bytes) {
  if (bytes == 0) return;
  const ContextScope scope(context_);
  OLDFLAME_DRIVER_CALL(cuMemcpyDtoHAsync_v2, to, from, bytes, stream_.get());
}

void Stream::copy(DevicePtr to, DevicePtr from, size_t bytes) {
  if (bytes == 0) return;
  const ContextScope scope(context_);
  OLDFLAME_DRIVER_CALL(cuMemcpyDtoDAsync_v2, to, from, bytes, stream_.get());
}

void Stream::fill(DevicePtr to, uint8_t value, size_t bytes) {
  if (bytes == 0) return;
  const ContextScope scope(context_);
  OLDFLAME_DRIVER_CALL(cuMemsetD8Async, to, value, bytes, stream_.get());
}

void Stream::launch(cuda::Function function, unsigned blocks, unsigned threads, void** arguments) {
  const ContextScope scope(context_);
  OLDFLAME_DRIVER_CALL(cuLaunchKernel, function, blocks, 1, 1, threads, 1, 1, 0, stream_.get(),
                       arguments, nullptr);
  count_launch();
}

void Stream::record(Event& event) {
  const ContextScope scope(context_);
  OLDFLAME_DRIVER_CALL(cuEventRecord, event.event_.get(), stream_.get());
}

void Stream::wait(const Event& event) {
  const ContextScope scope(context_);
  OLDFLAME_DRIVER_CALL(cuStreamWaitEvent, stream_.get(), event.event_.get(), 0);
}

void Stream::synchronize() {
  const ContextScope scope(context_);
  OLDFLAME_DRIVER_CALL(cuStreamSynchronize, stream_.get());
}

}  // namespace oldflame::runtime
