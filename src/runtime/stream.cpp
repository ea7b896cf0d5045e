#include "runtime/stream.hpp"

#include <algorithm>
#include <array>

#include "runtime/capture.hpp"
#include "runtime/recording.hpp"
#include "runtime/stats.hpp"
#include "runtime/tenancy.hpp"

namespace oldflame::runtime {
namespace {

bool is_dense(const Runs& runs) {
  return runs.count == 1 || (runs.card_stride == runs.bytes && runs.host_stride == runs.bytes);
}

cuda::Copy2D::Side on_host(const void* address, const Runs& runs) {
  return {.type = cuda::MemoryType::kHost, .host = address, .pitch = runs.host_stride};
}

cuda::Copy2D::Side on_card(DevicePtr address, const Runs& runs) {
  return {.type = cuda::MemoryType::kCard, .card = address, .pitch = runs.card_stride};
}

double seconds_to_move(size_t bytes, const DeviceInfo& card) {
  return card.bytes_per_second > 0 ? static_cast<double>(bytes) / card.bytes_per_second : 0;
}

}  // namespace

using driver::ContextScope;

Event::Event(Device& device, bool timed) : context_(device.context()), gate_(&device.gate()) {
  const ContextScope scope(context_);
  cuda::Event event = nullptr;
  OLDFLAME_DRIVER_CALL(cuEventCreate, &event, timed ? 0U : cuda::kEventDisableTiming);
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
  gate_->before_wait(nullptr);
  OLDFLAME_DRIVER_CALL(cuEventSynchronize, event_.get());
  gate_->after_wait();
}

double Event::seconds_since(const Event& start) const {
  const ContextScope scope(context_);
  float milliseconds = 0;
  OLDFLAME_DRIVER_CALL(cuEventElapsedTime, &milliseconds, start.event_.get(), event_.get());
  return milliseconds * 1e-3;
}

Stream::Stream(Device& device) : device_(device), context_(device.context()), gate_(device.gate()) {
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
  if (Capture* const open = capture_)
    return open->add([=](Stream& s) { s.upload(to, from, bytes); });
  spoil_recording();
  const ContextScope scope(context_);
  OLDFLAME_DRIVER_CALL(cuMemcpyHtoDAsync_v2, to, from, bytes, stream_.get());
}

void Stream::download(void* to, DevicePtr from, size_t bytes) {
  if (bytes == 0) return;
  if (Capture* const open = capture_)
    return open->add([=](Stream& s) { s.download(to, from, bytes); });
  spoil_recording();
  const ContextScope scope(context_);
  OLDFLAME_DRIVER_CALL(cuMemcpyDtoHAsync_v2, to, from, bytes, stream_.get());
}

void Stream::upload(DevicePtr to, const void* from, const Runs& runs) {
  if (runs.empty()) return;
  if (is_dense(runs)) return upload(to, from, runs.count * runs.bytes);
  if (copy_at_once({on_host(from, runs), on_card(to, runs), runs.bytes, runs.count})) return;
  for (size_t i = 0; i < runs.count; ++i) {
    upload(to + i * runs.card_stride, static_cast<const char*>(from) + i * runs.host_stride,
           runs.bytes);
  }
}

void Stream::download(void* to, DevicePtr from, const Runs& runs) {
  if (runs.empty()) return;
  if (is_dense(runs)) return download(to, from, runs.count * runs.bytes);
  if (copy_at_once({on_card(from, runs), on_host(to, runs), runs.bytes, runs.count})) return;
  for (size_t i = 0; i < runs.count; ++i) {
    download(static_cast<char*>(to) + i * runs.host_stride, from + i * runs.card_stride,
             runs.bytes);
  }
}

bool Stream::copy_at_once(const cuda::Copy2D& copy) {
  const auto [least, most] = std::minmax(copy.from.pitch, copy.to.pitch);
  if (driver::api().cuMemcpy2DAsync_v2 == nullptr || least < copy.row_bytes ||
      most > cuda::kMaxPitch || capture_ != nullptr) {
    return false;
  }
  spoil_recording();
  const ContextScope scope(context_);
  OLDFLAME_DRIVER_CALL(cuMemcpy2DAsync_v2, &copy, stream_.get());
  return true;
}

void Stream::copy(DevicePtr to, DevicePtr from, size_t bytes) {
  if (bytes == 0) return;
  if (Capture* const open = capture_) return open->add([=](Stream& s) { s.copy(to, from, bytes); });
  spoil_recording();
  const ContextScope scope(context_);
  gate_.enter(stream_.get(), seconds_to_move(2 * bytes, device_.info()));
  OLDFLAME_DRIVER_CALL(cuMemcpyDtoDAsync_v2, to, from, bytes, stream_.get());
  gate_.leave(stream_.get());
}

void Stream::fill(DevicePtr to, uint8_t value, size_t bytes) {
  if (bytes == 0) return;
  if (Capture* const open = capture_)
    return open->add([=](Stream& s) { s.fill(to, value, bytes); });
  spoil_recording();
  const ContextScope scope(context_);
  gate_.enter(stream_.get(), seconds_to_move(bytes, device_.info()));
  OLDFLAME_DRIVER_CALL(cuMemsetD8Async, to, value, bytes, stream_.get());
  gate_.leave(stream_.get());
}

void Stream::launch(const Launch& launch) {
  if (Capture* const open = capture_) return open->add(launch);
  const ContextScope scope(context_);
  uint32_t first_block = launch.first_block;
  std::array<void*, 2> arguments = {const_cast<std::byte*>(launch.params.data()), &first_block};
  // Beside other tenants, a long launch goes in pieces of one turn each.
  unsigned left = launch.blocks;
  do {
    const double seconds = launch.seconds * left / std::max(launch.blocks, 1U);
    const unsigned admitted = gate_.enter(stream_.get(), seconds, whole_launches_ ? 1 : left);
    const unsigned blocks = whole_launches_ ? left : admitted;
    OLDFLAME_DRIVER_CALL(cuLaunchKernel, launch.function, blocks, 1, 1, launch.threads, 1, 1, 0,
                         stream_.get(), arguments.data(), nullptr);
    gate_.leave(stream_.get());
    first_block += blocks;
    left -= blocks;
  } while (left > 0);
  count_launches(device().info().pci_address, 1);
  if (recording_ != nullptr) recording_->launches_.add(launch);
}

void Stream::spoil_recording() {
  if (recording_ != nullptr) recording_->whole_ = false;
}

void Stream::refuse_if_capturing() const {
  if (Capture* const open = capture_) {
    open->refuse("waiting for the card",
                 "Read results, and run whatever takes its shape from them, outside the capture.");
  }
}

void Stream::record(Event& event) {
  spoil_recording();
  const ContextScope scope(context_);
  OLDFLAME_DRIVER_CALL(cuEventRecord, event.event_.get(), stream_.get());
}

void Stream::wait(const Event& event) {
  spoil_recording();
  const ContextScope scope(context_);
  OLDFLAME_DRIVER_CALL(cuStreamWaitEvent, stream_.get(), event.event_.get(), 0);
}

bool Stream::idle() {
  refuse_if_capturing();
  const ContextScope scope(context_);
  const cuda::Result result = driver::api().cuStreamQuery(stream_.get());
  if (result == cuda::Result::kNotReady) return false;
  driver::check(result, "cuStreamQuery");
  return true;
}

void Stream::synchronize() {
  refuse_if_capturing();
  const ContextScope scope(context_);
  gate_.before_wait(stream_.get());
  OLDFLAME_DRIVER_CALL(cuStreamSynchronize, stream_.get());
  gate_.after_wait();
}

}  // namespace oldflame::runtime
