#include "emulator/execute/global_memory.hpp"

#include <sys/mman.h>

#include <cstdlib>
#include <cstring>

#include "emulator/error.hpp"

namespace oldflame::emulator {
namespace {

constexpr uint64_t kMapFromBytes = uint64_t{1} << 20U;
// Leaves room below an allocation for reporting negative offsets, and aligns it no better than a
// driver does.
constexpr uint64_t kOffsetInWindow = (uint64_t{1} << 32U) + 512;

std::byte* obtain_zeros(uint64_t bytes) {
  if (bytes < kMapFromBytes) return static_cast<std::byte*>(std::calloc(bytes, 1));
  void* host = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return host == MAP_FAILED ? nullptr : static_cast<std::byte*>(host);
}

void release(const Allocation& allocation) {
  if (allocation.bytes < kMapFromBytes) {
    std::free(allocation.host);
  } else {
    munmap(allocation.host, allocation.bytes);
  }
}

}  // namespace

void copy_complemented(void* to, const void* from, size_t bytes) {
  using Chunk [[gnu::vector_size(16)]] = uint64_t;
  auto* out = static_cast<std::byte*>(to);
  const auto* in = static_cast<const std::byte*>(from);
  size_t done = 0;
  for (Chunk chunk; done + sizeof chunk <= bytes; done += sizeof chunk) {
    std::memcpy(&chunk, in + done, sizeof chunk);
    chunk = ~chunk;
    std::memcpy(out + done, &chunk, sizeof chunk);
  }
  for (; done < bytes; ++done) out[done] = ~in[done];
}

GlobalMemory::GlobalMemory(int card_index) : first_window_((card_index + 1) * kWindows) {}

GlobalMemory::~GlobalMemory() {
  for (const auto& [window, allocation] : by_window_) release(allocation);
}

const Allocation& GlobalMemory::allocate(uint64_t bytes) {
  const bool fits =
      bytes <= (uint64_t{1} << kWindowBits) - kOffsetInWindow && by_window_.size() < kWindows;
  std::byte* host = fits ? obtain_zeros(bytes) : nullptr;
  if (host == nullptr) {
    refuse(Result::kOutOfMemory, "the host cannot provide {} bytes of card memory", bytes);
  }
  uint64_t window = 0;
  do {
    window = first_window_ + allocations_made_++ % kWindows;
  } while (by_window_.contains(window));
  return by_window_[window] = {(window << kWindowBits) + kOffsetInWindow, bytes, host};
}

void GlobalMemory::free(uint64_t address) {
  release(by_window_.at(address >> kWindowBits));
  by_window_.erase(address >> kWindowBits);
}

const Allocation* GlobalMemory::near(uint64_t address) const {
  const auto found = by_window_.find(address >> kWindowBits);
  return found == by_window_.end() ? nullptr : &found->second;
}

}  // namespace oldflame::emulator
