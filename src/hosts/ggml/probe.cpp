#include "ggml/probe.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <stdexcept>

#include "ggml/abi.hpp"

namespace oldflame::ggml {
namespace {

using Table = std::span<const Slot> Layout::*;
using TableSizes = std::array<size_t, 4>;

// A stream starts with its GUID.
size_t first_word_of(Table table) { return table == &Layout::stream ? 1 : 0; }

// Which word of an object an accessor reads, found by showing it an object whose words hold their
// own positions. Each table is followed by the member that its accessor returns.
size_t table_size(const HostLibrary& core, Table table, const char* accessor) {
  std::array<uintptr_t, 4 * kObjectWords> numbered{};
  std::iota(numbered.begin(), numbered.end(), 0);
  return core.find<uintptr_t(void*)>(accessor)(numbered.data()) - first_word_of(table);
}

TableSizes table_sizes(const HostLibrary& core) {
  return {table_size(core, &Layout::buffer_type, "ggml_backend_buft_get_device"),
          table_size(core, &Layout::buffer, "ggml_backend_buffer_get_type"),
          table_size(core, &Layout::stream, "ggml_backend_get_device"),
          table_size(core, &Layout::device, "ggml_backend_dev_backend_reg")};
}

TableSizes table_sizes(const Layout& layout) {
  return {layout.buffer_type.size(), layout.buffer.size(), layout.stream.size(),
          layout.device.size()};
}

// A function of the host's that does nothing but call one slot of its first argument.
struct Landmark {
  const char* caller;
  Table table;
  Slot slot;
};

constexpr auto kLandmarks = std::to_array<Landmark>({
    {"ggml_backend_buft_get_alignment", &Layout::buffer_type, Slot::kGetAlignment},
    {"ggml_backend_buft_is_host", &Layout::buffer_type, Slot::kIsHost},
    {"ggml_backend_buffer_reset", &Layout::buffer, Slot::kReset},
    {"ggml_backend_synchronize", &Layout::stream, Slot::kSynchronize},
    {"ggml_backend_graph_compute_async", &Layout::stream, Slot::kComputeGraph},
    {"ggml_backend_event_wait", &Layout::stream, Slot::kWaitForEvent},
    {"ggml_backend_dev_buffer_type", &Layout::device, Slot::kGetBufferType},
    {"ggml_backend_dev_supports_op", &Layout::device, Slot::kSupportsOp},
    {"ggml_backend_dev_offload_op", &Layout::device, Slot::kOffloadOp},
});

struct Spy {
  Words words{};
  bool reached = false;  // the expected slot was called
};

uintptr_t expected_slot(Spy* spy) {
  spy->reached = true;
  return 0;
}

uintptr_t other_slot() { return 0; }

// Tables of the right size may still have another order.
bool is_in_place(const HostLibrary& core, const Layout& layout, const Landmark& landmark) {
  const std::span<const Slot> order = layout.*landmark.table;
  Spy spy;
  const auto slots = std::span(spy.words).subspan(first_word_of(landmark.table), order.size());
  std::ranges::transform(order, slots.begin(), [&](Slot slot) {
    return slot == landmark.slot ? reinterpret_cast<const void*>(expected_slot)
                                 : reinterpret_cast<const void*>(other_slot);
  });
  Tensor blank{};  // for the callers that take a node, a graph or an event
  core.find<void(Spy*, Tensor*)>(landmark.caller)(&spy, &blank);
  return spy.reached;
}

}  // namespace

const Layout& probe_layout(const HostLibrary& core) {
  const TableSizes sizes = table_sizes(core);
  const size_t tensor_overhead = core.find<size_t()>("ggml_tensor_overhead")();
  std::string_view disorder;
  for (const Layout& layout : known_layouts()) {
    if (sizes != table_sizes(layout) || tensor_overhead != kTensorOverhead) continue;
    const auto in_place = [&](const Landmark& mark) { return is_in_place(core, layout, mark); };
    if (std::ranges::all_of(kLandmarks, in_place)) return layout;
    disorder = " in another order";
  }
  const char* const version = core.find<const char*()>("ggml_version")();
  throw std::runtime_error(
      fmt::format("its ggml{}{} has an unknown layout (tables of {} slots{}, tensors of {} bytes)",
                  version != nullptr ? " " : "", version != nullptr ? version : "",
                  fmt::join(sizes, "/"), disorder, tensor_overhead));
}

}  // namespace oldflame::ggml
