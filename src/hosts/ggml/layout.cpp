#include "ggml/layout.hpp"

#include <algorithm>

namespace oldflame::ggml {
namespace {

using enum Slot;

// `table`, followed by optional slots that we leave null.
template <size_t kCount, size_t kSize>
constexpr std::array<Slot, kSize + kCount> extended(const std::array<Slot, kSize>& table) {
  std::array<Slot, kSize + kCount> longer{};
  std::ranges::copy(table, longer.begin());
  return longer;
}

// clang-format off
constexpr std::array kBufferType = {
    kGetName, kAllocate, kGetAlignment, kUnused, kGetAllocationSize, kIsHost};

constexpr std::array kBuffer = {
    kFree, kGetBase, kInitTensor, kFillTensor,
    kSetTensor, kGetTensor, kCopyTensor,
    kClear, kReset};

constexpr std::array kStream = {
    kGetName, kFree,
    kSetTensor, kGetTensor, kCopyTensor, kSynchronize,
    kUnused, kUnused, kUnused, kUnused,  // graph plans
    kComputeGraph, kRecordEvent, kWaitForEvent, kOptimizeGraph};

constexpr std::array kDevice = {
    kGetName, kGetDescription, kGetMemory, kGetType, kGetProperties, kNewStream,
    kGetBufferType, kGetHostBufferType, kUnused,
    kSupportsOp, kSupportsBufferType, kOffloadOp,
    kNewEvent, kFreeEvent, kSynchronizeEvent};

// ggml 0.10 put strided transfers after the plain ones.
constexpr std::array kBufferFrom010 = {
    kFree, kGetBase, kInitTensor, kFillTensor,
    kSetTensor, kGetTensor, kSetRuns, kGetRuns, kCopyTensor,
    kClear, kReset};

constexpr std::array kStreamFrom010 = {
    kGetName, kFree,
    kSetTensor, kGetTensor, kSetRuns, kGetRuns, kCopyTensor, kSynchronize,
    kUnused, kUnused, kUnused, kUnused,  // graph plans
    kComputeGraph, kRecordEvent, kWaitForEvent, kOptimizeGraph};

// API version 3 can allocate and measure a list of tensors at once.
constexpr std::array kBufferTypeOfApi3 = {
    kGetName, kAllocate, kUnused, kGetAlignment, kUnused, kGetAllocationSize, kUnused, kIsHost};
// clang-format on

// ggml 1.0 can transfer a list of tensors at once.
constexpr auto kBufferFrom100 = extended<3>(kBufferFrom010);

// Ollama can ask for buffers without memory, for a stream's scratch memory and for a device's
// reset. It makes such buffers by itself, and our scratch is already held back from the free
// memory.
constexpr auto kOllamaBufferType = extended<1>(kBufferType);
constexpr auto kOllamaStream = extended<3>(kStream);
constexpr auto kOllamaDevice = extended<1>(kDevice);

// The first is that of the llama.cpp which `make` installs.
constexpr auto kLayouts = std::to_array<Layout>({
    {.example_host = "llama.cpp build 9222",
     .oldest = {0, 10},
     .newest = {0, 25},
     .buffer_type = kBufferType,
     .buffer = kBufferFrom010,
     .stream = kStreamFrom010,
     .device = kDevice},
    {.example_host = "whisper.cpp 1.8.3",
     .oldest = {0, 9},
     .newest = {0, 9},
     .buffer_type = kBufferType,
     .buffer = kBuffer,
     .stream = kStream,
     .device = kDevice},
    {.example_host = "Ollama 0.24.0",
     .oldest = {0, 9},
     .newest = {0, 9},
     .is_ollama = true,
     .backend_deletes_buffers = true,
     .buffer_type = kOllamaBufferType,
     .buffer = kBuffer,
     .stream = kOllamaStream,
     .device = kOllamaDevice},
    {.oldest = {0, 25},
     .newest = {1, 0},
     .api_version = 3,
     .buffer_type = kBufferTypeOfApi3,
     .buffer = kBufferFrom010,
     .stream = kStreamFrom010,
     .device = kDevice},
    {.example_host = "llama-cpp-python 0.3.38",
     .oldest = {1, 0},
     .newest = {1, 0},
     .api_version = 3,
     .buffer_type = kBufferTypeOfApi3,
     .buffer = kBufferFrom100,
     .stream = kStreamFrom010,
     .device = kDevice},
});

}  // namespace

std::span<const Layout> known_layouts() { return kLayouts; }

Words arrange(std::span<const Slot> order, std::initializer_list<SlotFunction> functions,
              const void* parent, size_t first) {
  Words words{};
  size_t word = first;
  for (const Slot slot : order) {
    const auto* found = std::ranges::find(functions, slot, &SlotFunction::slot);
    words.at(word++) = found != functions.end() ? found->function : nullptr;
  }
  words.at(word) = parent;
  return words;
}

}  // namespace oldflame::ggml
