// The orders in which ggml versions keep their function tables, and objects built to suit.
#pragma once

#include <array>
#include <cstddef>
#include <initializer_list>
#include <span>
#include <string_view>

namespace oldflame::ggml {

// One function pointer of a table.
enum class Slot {
  kUnused,  // optional, and left null
  kGetName,
  kFree,
  // Devices
  kGetDescription,
  kGetMemory,
  kGetType,
  kGetProperties,
  kNewStream,
  kGetBufferType,
  kGetHostBufferType,
  kSupportsOp,
  kSupportsBufferType,
  kOffloadOp,
  kNewEvent,
  kFreeEvent,
  kSynchronizeEvent,
  // Buffer types
  kAllocate,
  kGetAlignment,
  kGetAllocationSize,
  kIsHost,
  // Buffers
  kGetBase,
  kInitTensor,
  kFillTensor,
  kClear,
  kReset,
  // Buffers, where they block, and streams, where they queue
  kSetTensor,
  kGetTensor,
  kSetRuns,  // equally spaced runs of bytes
  kGetRuns,
  kCopyTensor,
  // Streams
  kSynchronize,
  kComputeGraph,
  kRecordEvent,
  kWaitForEvent,
  kOptimizeGraph,  // from ggml 0.23 with a third argument, which our function need not take
};

using Version = std::array<int, 2>;  // major, minor

struct Layout {
  // For messages: a program that has this layout, if one has been run.
  std::string_view example_host;
  // The ggml releases known to have it. A host is told by its tables, whatever its release.
  Version oldest;
  Version newest;
  int api_version = 2;
  // Ollama's fork has device properties of its own, and no list of backends that we can reach.
  bool is_ollama = false;
  // Whether the host leaves the object of a freed buffer for its backend to delete.
  bool backend_deletes_buffers = false;
  std::span<const Slot> buffer_type;
  std::span<const Slot> buffer;
  std::span<const Slot> stream;
  std::span<const Slot> device;
};

std::span<const Layout> known_layouts();

// More than any object of any layout has.
inline constexpr size_t kObjectWords = 32;
using Words = std::array<const void*, kObjectWords>;

struct SlotFunction {
  template <typename Function>
  SlotFunction(Slot which, Function* implementation)
      : slot(which), function(reinterpret_cast<const void*>(implementation)) {}

  Slot slot;
  const void* function;
};

// The functions in the given order, from word `first` on, and then `parent`: the device or registry
// that ggml keeps after each table. All other words are null.
Words arrange(std::span<const Slot> order, std::initializer_list<SlotFunction> functions,
              const void* parent = nullptr, size_t first = 0);

class Card;

// A device, buffer type or stream. The host sees the words; the card lies where no layout reaches.
struct Object {
  Words words{};
  Card* card = nullptr;
};

}  // namespace oldflame::ggml
