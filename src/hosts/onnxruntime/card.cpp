#include "onnxruntime/card.hpp"

#include <fmt/format.h>

#include <cstring>

#include "runtime/allocator.hpp"
#include "runtime/link.hpp"
#include "runtime/log.hpp"
#include "runtime/machine.hpp"

namespace oldflame::onnx {
namespace {

// A link with streams of its own, since any thread may be using a card's.
struct CardLink {
  CardLink(runtime::Device& from, runtime::Device& to)
      : source(from),
        target(to),
        link(source, probe(source).address(), target, probe(target).address()) {}

  static runtime::Buffer probe(runtime::Stream& stream) {
    return {stream, runtime::Link::kProbeBytes, runtime::Reuse::kNever};
  }

  runtime::Stream source, target;
  runtime::Link link;
};

void copy_between_cards(Card& target, ops::DevicePtr to, Card& source, ops::DevicePtr from,
                        size_t bytes) {
  static std::mutex mutex;
  static auto& links = *new std::map<std::pair<Card*, Card*>, CardLink>;
  const std::scoped_lock lock(mutex);
  CardLink& pair =
      links.try_emplace({&source, &target}, source.device(), target.device()).first->second;
  pair.link.copy(to, from, bytes);
  pair.target.synchronize();
}

}  // namespace

Card::Card(runtime::Device& device, int index)
    : OrtAllocator{ORT_API_VERSION},
      hosts::Card(device, selftest::Scope::kTensors),
      memory_info_("Oldflame", OrtMemoryInfoDeviceType_GPU, kNvidiaVendorId, index,
                   OrtDeviceMemoryType_DEFAULT, 0, OrtDeviceAllocator) {
  Alloc = [](OrtAllocator* self, size_t bytes) {
    return static_cast<Card*>(self)->allocate(bytes);
  };
  Free = [](OrtAllocator* self, void* address) { static_cast<Card*>(self)->free(address); };
  Info = [](const OrtAllocator* self) { return static_cast<const Card*>(self)->memory_info(); };
  device.allocator().on_shortage([this] { arena_.release_if_idle(); });
}

ops::Context& Card::side() {
  const std::scoped_lock lock(memory_mutex_);
  return side_ ? *side_ : side_.emplace(device());
}

void Card::wait_for_owner(const void* address) {
  if (address == nullptr) return;
  {
    const std::scoped_lock lock(memory_mutex_);
    if (const auto after = buffers_.upper_bound(address); after != buffers_.begin()) {
      const runtime::Buffer& buffer = std::prev(after)->second;
      if (reinterpret_cast<ops::DevicePtr>(address) - buffer.address() < buffer.capacity()) return;
    }
  }
  device().synchronize();
}

void Card::upload(ops::DevicePtr to, const void* from, size_t bytes) {
  runtime::Stream& stream = side().stream();
  stream.upload(to, from, bytes);
  stream.synchronize();
}

void Card::download(void* to, ops::DevicePtr from, size_t bytes) {
  runtime::Stream& stream = side().stream();
  stream.download(to, from, bytes);
  stream.synchronize();
}

void Card::refuse_unallocated(std::string_view tensor) {
  side().stream().synchronize();
  throw runtime::OutOfMemory(fmt::format("the card is out of memory for {}", tensor));
}

// The interface has no room for a reason, so that goes to the log.
void* Card::allocate(size_t bytes) noexcept {
  try {
    runtime::Buffer buffer(side().stream(), bytes);
    void* const address = reinterpret_cast<void*>(buffer.address());
    const std::scoped_lock lock(memory_mutex_);
    buffers_.emplace(address, std::move(buffer));
    return address;
  } catch (const std::exception& error) {
    runtime::log_error(error.what());
    return nullptr;
  }
}

void Card::free(void* address) noexcept {
  const std::scoped_lock lock(memory_mutex_);
  buffers_.erase(address);
}

std::deque<Card>& all_cards() {
  static std::deque<Card>& all = []() -> std::deque<Card>& {
    auto& made = *new std::deque<Card>;
    for (const auto& device : runtime::machine().devices) made.emplace_back(*device, made.size());
    return made;
  }();
  return all;
}

bool is_host_memory(const OrtMemoryDevice* memory) {
  return Ort::GetEpApi().MemoryDevice_GetDeviceType(memory) == OrtMemoryInfoDeviceType_CPU ||
         Ort::GetEpApi().MemoryDevice_GetMemoryType(memory) == OrtDeviceMemoryType_HOST_ACCESSIBLE;
}

Card* card_of(const OrtMemoryDevice* memory) {
  const OrtEpApi& api = Ort::GetEpApi();
  if (is_host_memory(memory) || api.MemoryDevice_GetVendorId(memory) != kNvidiaVendorId) {
    return nullptr;
  }
  const uint32_t index = api.MemoryDevice_GetDeviceId(memory);
  return index < all_cards().size() ? &all_cards()[index] : nullptr;
}

void copy_bytes(Card* target, void* to, Card* source, const void* from, size_t bytes) {
  if (bytes == 0) return;
  if (source != nullptr && from == nullptr) source->refuse_unallocated("a tensor");
  if (target != nullptr && to == nullptr) target->refuse_unallocated("a tensor");
  if (to == nullptr || from == nullptr) throw std::invalid_argument("a tensor has no memory");
  if (source != nullptr) source->wait_for_owner(from);
  if (target != nullptr) target->wait_for_owner(to);
  const auto card_to = reinterpret_cast<ops::DevicePtr>(to);
  const auto card_from = reinterpret_cast<ops::DevicePtr>(from);
  if (source == nullptr && target == nullptr) {
    std::memmove(to, from, bytes);
  } else if (source == nullptr) {
    target->upload(card_to, from, bytes);
  } else if (target == nullptr) {
    source->download(to, card_from, bytes);
  } else if (source == target) {
    if (to != from) target->side().stream().copy(card_to, card_from, bytes);
    target->side().stream().synchronize();
  } else {
    copy_between_cards(*target, card_to, *source, card_from, bytes);
  }
}

void copy_tensor(OrtValue* to, const OrtValue* from) {
  const auto owner = [](const OrtValue* value) {
    return card_of(Ort::GetEpApi().Value_GetMemoryDevice(value));
  };
  const Ort::ConstValue source(from);
  copy_bytes(owner(to), Ort::UnownedValue(to).GetTensorMutableRawData(), owner(from),
             source.GetTensorRawData(), source.GetTensorSizeInBytes());
}

OrtDataTransferImpl* data_transfer() {
  static OrtDataTransferImpl transfer = {
      .ort_version_supported = ORT_API_VERSION,
      .Release = [](OrtDataTransferImpl*) noexcept {},
      .CanCopy =
          [](const OrtDataTransferImpl*, const OrtMemoryDevice* from,
             const OrtMemoryDevice* to) noexcept {
            if (card_of(from) != nullptr) return card_of(to) != nullptr || is_host_memory(to);
            return card_of(to) != nullptr && is_host_memory(from);
          },
      .CopyTensors =
          [](OrtDataTransferImpl*, const OrtValue** from, OrtValue** to, OrtSyncStream**,
             size_t count) noexcept {
            return status_of([&] {
              for (size_t i = 0; i < count; ++i) copy_tensor(to[i], from[i]);
            });
          }};
  return &transfer;
}

}  // namespace oldflame::onnx
