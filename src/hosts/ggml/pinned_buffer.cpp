#include "ggml/pinned_buffer.hpp"

#include <fmt/format.h>

#include <cstdlib>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>

#include "ggml/host.hpp"
#include "ggml/names.hpp"
#include "runtime/buffer.hpp"
#include "runtime/log.hpp"

namespace oldflame::ggml {
namespace {

// Enough for any vector load of the CPU backend, which computes in this memory.
constexpr size_t kPinnedAlignment = 64;

struct PinnedRanges {
  std::mutex mutex;
  std::map<uintptr_t, size_t> bytes_by_start;
};

// Never destroyed, since a host may free its buffers while it exits.
PinnedRanges& pinned_ranges() {
  static auto& ranges = *new PinnedRanges;
  return ranges;
}

// A system may refuse to pin much. Ordinary memory serves then, with slower transfers.
class HostMemory {
 public:
  HostMemory(Card& card, size_t bytes) : bytes_(bytes) {
    try {
      data_ = pinned_.emplace(card.device(), bytes).data();
    } catch (const std::runtime_error& error) {
      if (posix_memalign(&data_, kPinnedAlignment, bytes) != 0) throw;
      runtime::log_warning(fmt::format("{}; transfers will be slower", error.what()));
    }
    const std::scoped_lock lock(pinned_ranges().mutex);
    pinned_ranges().bytes_by_start[reinterpret_cast<uintptr_t>(data_)] = bytes;
  }
  HostMemory(const HostMemory&) = delete;
  HostMemory& operator=(const HostMemory&) = delete;
  ~HostMemory() {
    // Any card may still be copying to it or from it.
    for (Card* card : all_cards()) card->synchronize();
    const std::scoped_lock lock(pinned_ranges().mutex);
    pinned_ranges().bytes_by_start.erase(reinterpret_cast<uintptr_t>(data_));
    if (!pinned_) std::free(data_);
  }

  void* data() const { return data_; }
  size_t size() const { return bytes_; }

 private:
  size_t bytes_;
  std::optional<runtime::PinnedBuffer> pinned_;
  void* data_ = nullptr;
};

HostMemory& memory_of(const Buffer* buffer) {
  return *static_cast<HostMemory*>(host().context_of(buffer));
}

char* bytes_of(const Tensor* tensor) { return static_cast<char*>(tensor->data); }

void free_pinned(Buffer* buffer) noexcept {
  delete &memory_of(buffer);
  host().finish_freeing(buffer);
}

void* pinned_base(Buffer* buffer) noexcept { return memory_of(buffer).data(); }

void fill_pinned(Buffer* /*buffer*/, Tensor* tensor, uint8_t value, size_t offset,
                 size_t bytes) noexcept {
  std::memset(bytes_of(tensor) + offset, value, bytes);
}

void set_pinned(Buffer* /*buffer*/, Tensor* tensor, const void* from, size_t offset,
                size_t bytes) noexcept {
  std::memcpy(bytes_of(tensor) + offset, from, bytes);
}

void get_pinned(Buffer* /*buffer*/, const Tensor* tensor, void* to, size_t offset,
                size_t bytes) noexcept {
  std::memcpy(to, bytes_of(tensor) + offset, bytes);
}

void clear_pinned(Buffer* buffer, uint8_t value) noexcept {
  std::memset(memory_of(buffer).data(), value, memory_of(buffer).size());
}

Buffer* allocate_pinned(Object* type, size_t bytes) noexcept {
  try {
    auto own = std::make_unique<HostMemory>(*type->card, bytes);
    const Words table = arrange(host().layout->buffer, {{Slot::kFree, free_pinned},
                                                        {Slot::kGetBase, pinned_base},
                                                        {Slot::kFillTensor, fill_pinned},
                                                        {Slot::kSetTensor, set_pinned},
                                                        {Slot::kGetTensor, get_pinned},
                                                        {Slot::kClear, clear_pinned}});
    return host().new_buffer(type, table, own.release(), bytes);
  } catch (const std::exception& error) {
    runtime::log_error(error.what());
    return nullptr;
  }
}

const char* pinned_name(Object* /*type*/) noexcept { return kPinnedBufferName; }
size_t pinned_alignment(Object* /*type*/) noexcept { return kPinnedAlignment; }
bool is_host(Object* /*type*/) noexcept { return true; }

}  // namespace

Object make_pinned_buffer_type(Card& card) {
  return {arrange(host().layout->buffer_type,
                  {{Slot::kGetName, pinned_name},
                   {Slot::kAllocate, allocate_pinned},
                   {Slot::kGetAlignment, pinned_alignment},
                   {Slot::kIsHost, is_host}},
                  &card.device_object),
          &card};
}

bool is_in_pinned_buffer(const void* address) {
  const auto at = reinterpret_cast<uintptr_t>(address);
  const std::scoped_lock lock(pinned_ranges().mutex);
  const auto& ranges = pinned_ranges().bytes_by_start;
  const auto after = ranges.upper_bound(at);
  return after != ranges.begin() && at - std::prev(after)->first < std::prev(after)->second;
}

}  // namespace oldflame::ggml
