// What PyTorch asks of a device type: devices, streams, events and hooks. And the entry point.
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include "runtime/stats.hpp"
#include "torch/allocator.hpp"
#include "torch/card.hpp"
#include "torch/collectives.hpp"
#include "torch/generator.hpp"
#include "torch/graphs/graph.hpp"
#include "torch/late_checks.hpp"
#include "torch/native.hpp"
#include "torch/pinned.hpp"
#include "torch/storage.hpp"
#include "torch/tensors.hpp"
#include "torch/versions.hpp"

namespace oldflame::pytorch {
namespace {

class Guard final : public c10::impl::DeviceGuardImplInterface {
 public:
  c10::DeviceType type() const override { return kDeviceType; }
  c10::DeviceIndex deviceCount() const noexcept override { return card_count(); }

  c10::Device getDevice() const override { return {kDeviceType, current_card()}; }
  void setDevice(c10::Device device) const override {
    card(device.index());
    uncheckedSetDevice(device);
  }
  void uncheckedSetDevice(c10::Device device) const noexcept override {
    if (device.has_index()) current_card() = device.index();
  }
  c10::Device exchangeDevice(c10::Device device) const override {
    const c10::Device before = getDevice();
    setDevice(device);
    return before;
  }
  void synchronizeDevice(c10::DeviceIndex index) const override {
    refuse_to_wait_for_capture(index);
    finish_collectives();
    fetch_late_reports(card(index));
    card(index).synchronize();
    runtime::flush_stats_if_due();
    raise_late_failure();
  }
  DeviceCapability getDeviceCapability(c10::Device /*device*/) const OLDFLAME_OVERRIDE_SINCE_2_10 {
    DeviceCapability capability;
    capability.capability_data.capability_bits = 0;
    for (int type = 0; type < c10::NumScalarTypes; ++type) {
      if (type_of(static_cast<at::ScalarType>(type))) {
        capability.capability_data.capability_bits |= uint64_t{1} << type;
      }
    }
    return capability;
  }

  c10::Stream getStream(c10::Device device) const override {
    return stream(device, current_stream(device.index()));
  }
  c10::Stream getDefaultStream(c10::Device device) const override { return stream(device, 0); }
  c10::Stream getNewStream(c10::Device device, int /*priority*/) const override {
    return stream(device, card(device.index()).new_stream());
  }
  c10::Stream getStreamFromGlobalPool(c10::Device device, bool /*urgent*/) const override {
    return getNewStream(device, 0);
  }
  c10::Stream exchangeStream(c10::Stream next) const override {
    return stream(next.device(), std::exchange(current_stream(next.device_index()), next.id()));
  }
  bool queryStream(const c10::Stream& which) const override {
    return queue_of(which).stream().idle();
  }
  void synchronizeStream(const c10::Stream& which) const override {
    fetch_late_reports(queue_of(which));
    queue_of(which).stream().synchronize();
    raise_late_failure();
  }
  bool isStreamCapturing(const c10::Stream& which) const OLDFLAME_OVERRIDE_SINCE_2_12 {
    return graph_of(queue_of(which)) != nullptr;
  }
  void* getStreamNativeHandle(c10::Stream which) const OLDFLAME_OVERRIDE_SINCE_2_11 {
    return queue_of(which).stream().handle();
  }
  void recordDataPtrOnStream(const c10::DataPtr& data, const c10::Stream& which) const override {
    card_allocator().recordStream(data, which);
  }

  void record(void** handle, const c10::Stream& which, c10::DeviceIndex index,
              c10::EventFlag flag) const override {
    TORCH_CHECK(index < 0 || index == which.device_index(), "an event of ",
                c10::Device(kDeviceType, index), " cannot be recorded on a stream of ",
                which.device(), ". Make one for each card.");
    Queue& queue = queue_of(which);
    if (*handle == nullptr) {
      *handle =
          new runtime::Event(queue.context.device(), (static_cast<int>(flag) & kTimedEvent) != 0);
    }
    fetch_late_reports(queue);
    queue.stream().record(event(*handle));
    note_recorded(event(*handle), queue);
  }
  void block(void* handle, const c10::Stream& which) const override {
    if (handle == nullptr) return;
    note_awaited(event(handle), queue_of(which));
    queue_of(which).stream().wait(event(handle));
  }
  void waitStream(const c10::Stream& waiter,
                  const c10::Stream& source) const OLDFLAME_OVERRIDE_SINCE_2_16 {
    Queue& queue = queue_of(source);
    if (Graph* const graph = graph_of(queue)) graph->join(queue_of(waiter));
    fetch_late_reports(queue);
    runtime::Event mark(queue.context.device());
    queue.stream().record(mark);
    queue_of(waiter).stream().wait(mark);
  }
  bool queryEvent(void* handle) const override {
    return handle == nullptr || real_event(handle).done();
  }
  void synchronizeEvent(void* handle) const override {
    if (handle != nullptr) real_event(handle).synchronize();
    raise_late_failure();
  }
  double elapsedTime(void* start, void* end, c10::DeviceIndex /*index*/) const override {
    TORCH_CHECK(start != nullptr && end != nullptr, "record both events before timing them");
    return 1e3 * real_event(end).seconds_since(real_event(start));
  }
  void destroyEvent(void* handle, c10::DeviceIndex /*index*/) const noexcept override {
    if (in_bad_fork() || handle == nullptr) return;
    forget_event(event(handle));
    delete &event(handle);
  }

 private:
  static c10::Stream stream(c10::Device device, c10::StreamId id) {
    const c10::DeviceIndex index = device.has_index() ? device.index() : current_card();
    return c10::Stream(c10::Stream::UNSAFE, {kDeviceType, index}, id);
  }
  static runtime::Event& event(void* handle) { return *static_cast<runtime::Event*>(handle); }
  static runtime::Event& real_event(void* handle) {
    refuse_if_captured(event(handle));
    return event(handle);
  }
};

class Hooks final : public at::PrivateUse1HooksInterface {
 public:
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return card_count() > 0; }
  c10::DeviceIndex deviceCount() const override { return card_count(); }
  bool hasPrimaryContext(c10::DeviceIndex index) const override {
    return driver_started() && !in_bad_fork() && card(index).in_use();
  }

  c10::DeviceIndex getCurrentDevice() const override { return current_card(); }
  void setCurrentDevice(c10::DeviceIndex index) const override { exchangeDevice(index); }
  c10::DeviceIndex exchangeDevice(c10::DeviceIndex index) const override {
    return Guard().exchangeDevice({kDeviceType, index}).index();
  }
  c10::DeviceIndex maybeExchangeDevice(c10::DeviceIndex index) const override {
    return exchangeDevice(index);
  }

  const at::Generator& getDefaultGenerator(c10::DeviceIndex index) const override {
    card(index);
    return default_generator(index);
  }
  at::Generator getNewGenerator(c10::DeviceIndex index) const override {
    return new_generator(index);
  }

  bool isPinnedPtr(const void* address) const override { return is_pinned(address); }
  at::Allocator* getPinnedMemoryAllocator() const override { return &pinned_allocator(); }
  void resizePrivateUse1Bytes(const c10::Storage& storage, size_t bytes) const override {
    resize_storage(storage, bytes);
  }
};

}  // namespace
}  // namespace oldflame::pytorch

// Gives null, or what went wrong. It does not start the driver, so the process may still fork.
extern "C" __attribute__((visibility("default"))) const char* oldflame_torch_register() noexcept {
  using namespace oldflame::pytorch;
  try {
    for (const auto add_kernels : registrars()) add_kernels();
    c10::SetAllocator(kDeviceType, &card_allocator());
    register_pinned_allocator();
    const c10::impl::DeviceGuardImplRegistrar guard(kDeviceType, new Guard);
    at::RegisterPrivateUse1HooksInterface(new Hooks);
    return nullptr;
  } catch (const std::exception& error) {
    static const std::string problem = error.what();
    return problem.c_str();
  }
}
