#include "ggml/layout.hpp"

#include <algorithm>

namespace oldflame::ggml {
namespace {

using enum Slot;

constexpr std::array kBufferType = {kGetName, kAllocate,          kGetAlignment,
                                    kUnused,  kGetAllocationSize, kIsHost};

// clang-format off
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
// clang-format on

constexpr auto kLayouts = std::to_array<Layout>({
    {.oldest = {0, 10},
     .newest = {0, 21},
     .example_host = "llama.cpp build 9222",
     .has_compute_flag = true,
     .buffer_type = kBufferType,
     .buffer = kBufferFrom010,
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
