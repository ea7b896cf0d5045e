// The calls for the driver itself, cards and contexts.
#include "emulator/api/call.hpp"

namespace oldflame::cuda {

using emulator::call;
using emulator::Machine;
using emulator::required;

namespace {

int attribute_of(const emulator::Device& device, Attribute attribute) {
  const cards::Card& card = device.card;
  switch (attribute) {
    case Attribute::kClockKhz: return card.clock_mhz * 1000;
    case Attribute::kMultiprocessors: return card.multiprocessors;
    case Attribute::kHasWatchdog: return card.has_watchdog ? 1 : 0;
    case Attribute::kPciBus: return device.index + 1;
    case Attribute::kPciDevice:
    case Attribute::kPciDomain: return 0;
    case Attribute::kMemoryClockKhz: return card.memory_clock_mhz * 1000;
    case Attribute::kMemoryBusBits: return card.memory_bus_bits;
    case Attribute::kCapabilityMajor: return card.capability / 10;
    case Attribute::kCapabilityMinor: return card.capability % 10;
  }
  emulator::refuse(Result::kInvalidValue, "the emulator has no attribute {}",
                   static_cast<int>(attribute));
}

}  // namespace

extern "C" {

Result cuInit(unsigned flags) {
  return call([&](Machine& machine) {
    emulator::check_flags(flags, 0);
    machine.initialise();
  });
}

// Works before cuInit, and with no card.
Result cuDriverGetVersion(int* version) {
  return call([&](Machine& machine) {
    const int known = machine.driver().cuda_version;
    required(version) = known != 0 ? known : emulator::configured_machine().driver.cuda_version;
  });
}

Result cuDeviceGetCount(int* count) {
  return call(
      [&](Machine& machine) { required(count) = static_cast<int>(machine.devices().size()); });
}

Result cuDeviceGet(Device* device, int ordinal) {
  return call([&](Machine& machine) {
    machine.device(ordinal);
    required(device) = ordinal;
  });
}

Result cuDeviceGetName(char* name, int capacity, Device device) {
  return call([&](Machine& machine) {
    const std::string_view text = machine.device(device).card.name;
    if (capacity <= 0) emulator::refuse(Result::kInvalidValue, "the buffer has no room");
    name[text.copy(&required(name), capacity - 1)] = '\0';
  });
}

Result cuDeviceGetUuid(Uuid* uuid, Device device) {
  return call([&](Machine& machine) { required(uuid) = machine.device(device).uuid(); });
}

Result cuDeviceGetAttribute(int* value, Attribute attribute, Device device) {
  return call(
      [&](Machine& machine) { required(value) = attribute_of(machine.device(device), attribute); });
}

Result cuDeviceTotalMem_v2(size_t* bytes, Device device) {
  return call(
      [&](Machine& machine) { required(bytes) = machine.device(device).card.memory_mib << 20; });
}

Result cuDevicePrimaryCtxRetain(Context* context, Device device) {
  return call([&](Machine& machine) {
    emulator::Device& retained = machine.device(device);
    Context& handle = required(context);
    if (!retained.context)
      retained.context = std::make_unique<emulator::Context>(retained.card, retained.index);
    ++retained.retains;
    handle = reinterpret_cast<Context>(&retained);
  });
}

Result cuDevicePrimaryCtxRelease(Device device) {
  return call([&](Machine& machine) { machine.release(device); });
}

Result cuCtxPushCurrent_v2(Context context) {
  return call([&](Machine& machine) { machine.push_current(context); });
}

Result cuCtxPopCurrent_v2(Context* context) {
  return call([&](Machine& machine) {
    Context popped = machine.pop_current();
    if (context != nullptr) *context = popped;
  });
}

Result cuCtxSynchronize() {
  return call([&](Machine& machine) {
    emulator::Context& context = machine.current();
    context.finish_all();
    context.check();
  });
}

}  // extern "C"
}  // namespace oldflame::cuda
