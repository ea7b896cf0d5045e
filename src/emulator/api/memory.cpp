// The calls that allocate, copy and fill memory. Queued work holds plain pointers, which stay valid
// because freeing memory first finishes all queued work, as it does on a card.
#include <cstring>
#include <vector>

#include "emulator/api/call.hpp"

namespace oldflame::cuda {

using emulator::call;
using emulator::copy_complemented;
using emulator::Machine;
using emulator::required;

namespace {

// Portable, mapped and write-combined.
constexpr unsigned kHostAllocFlags = 7;

// With unified addressing, a copy may name the memory of any card.
std::byte* find_on_any_card(Machine& machine, DevicePtr address, size_t bytes) {
  for (const emulator::Device& device : machine.devices()) {
    if (device.context && device.context->memory.space().near(address) != nullptr) {
      return device.context->memory.find(address, bytes);
    }
  }
  return machine.current().memory.find(address, bytes);
}

}  // namespace

extern "C" {

Result cuMemGetInfo_v2(size_t* free, size_t* total) {
  return call([&](Machine& machine) {
    const emulator::CardMemory& memory = machine.current().memory;
    if (free != nullptr) *free = memory.free_bytes();
    if (total != nullptr) *total = memory.total_bytes();
  });
}

Result cuMemAlloc_v2(DevicePtr* address, size_t bytes) {
  return call([&](Machine& machine) {
    DevicePtr& result = required(address);
    result = machine.current().memory.allocate(bytes);
  });
}

Result cuMemFree_v2(DevicePtr address) {
  return call([&](Machine& machine) {
    emulator::Context& context = machine.current();
    if (address == 0) return;
    context.finish_all();
    context.check();
    context.memory.free(address);
  });
}

Result cuMemHostAlloc(void** address, size_t bytes, unsigned flags) {
  return call([&](Machine& machine) {
    machine.current();
    emulator::check_flags(flags, kHostAllocFlags);
    void*& result = required(address);
    result = machine.allocate_pinned(bytes);
  });
}

Result cuMemFreeHost(void* address) {
  return call([&](Machine& machine) {
    const emulator::Context& context = machine.current();
    machine.free_pinned(address);
    context.check();
  });
}

// Pageable memory is read before the call returns, but the card may get the bytes later.
Result cuMemcpyHtoDAsync_v2(DevicePtr to, const void* from, size_t bytes, Stream stream) {
  return call([&](Machine& machine) {
    emulator::Context& context = machine.current();
    emulator::Stream& queue = context.ordered_stream(stream);
    if (bytes == 0) return;
    std::byte* target = context.memory.find(to, bytes);
    const std::byte* source = &required(static_cast<const std::byte*>(from));
    if (machine.is_pinned(source, bytes)) {
      queue.push([=] { copy_complemented(target, source, bytes); });
    } else if (bytes <= emulator::Stream::kMaxHeldBytes) {
      queue.push(
          [target, staged = std::vector(source, source + bytes)] {
            copy_complemented(target, staged.data(), staged.size());
          },
          bytes);
    } else {
      queue.end().complete();
      context.check();
      copy_complemented(target, source, bytes);
    }
  });
}

// A copy to pageable memory is complete when the call returns.
Result cuMemcpyDtoHAsync_v2(void* to, DevicePtr from, size_t bytes, Stream stream) {
  return call([&](Machine& machine) {
    emulator::Context& context = machine.current();
    emulator::Stream& queue = context.ordered_stream(stream);
    if (bytes == 0) return;
    const std::byte* source = context.memory.find(from, bytes);
    std::byte* target = &required(static_cast<std::byte*>(to));
    const bool pinned = machine.is_pinned(target, bytes);
    queue.push([=] { copy_complemented(target, source, bytes); });
    if (pinned) return;
    queue.end().complete();
    context.check();
  });
}

Result cuMemcpyDtoDAsync_v2(DevicePtr to, DevicePtr from, size_t bytes, Stream stream) {
  return call([&](Machine& machine) {
    emulator::Stream& queue = machine.current().ordered_stream(stream);
    if (bytes == 0) return;
    find_on_any_card(machine, to, bytes);
    find_on_any_card(machine, from, bytes);
    if (to != from && (to - from < bytes || from - to < bytes)) {
      emulator::refuse(Result::kInvalidValue,
                       "the ranges overlap, which a card copies in no set order");
    }
    // Found again when the copy runs, since another card's memory may have been freed by then.
    queue.push([=, &machine] {
      std::memmove(find_on_any_card(machine, to, bytes), find_on_any_card(machine, from, bytes),
                   bytes);
    });
  });
}

Result cuMemsetD8Async(DevicePtr to, unsigned char value, size_t bytes, Stream stream) {
  return call([&](Machine& machine) {
    emulator::Context& context = machine.current();
    emulator::Stream& queue = context.ordered_stream(stream);
    if (bytes == 0) return;
    queue.push(
        [=, target = context.memory.find(to, bytes)] { std::memset(target, value ^ 0xFF, bytes); });
  });
}

}  // extern "C"
}  // namespace oldflame::cuda
