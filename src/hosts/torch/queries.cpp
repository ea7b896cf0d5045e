// What our Python asks of the adapter, as torch.ops.oldflame.*.
#include "runtime/interop.hpp"
#include "runtime/stats.hpp"
#include "torch/allocator.hpp"
#include "torch/generator.hpp"
#include "torch/lending.hpp"
#include "torch/native.hpp"
#include "torch/pinned.hpp"
#include "torch/torchscript.hpp"

namespace oldflame::pytorch {
namespace {

// Starts the driver, and throws if there is no such card.
c10::DeviceIndex existing_card(int64_t index) {
  TORCH_CHECK(index >= 0 && index <= INT8_MAX, "there is no device ", kDeviceType, ":", index);
  card(static_cast<c10::DeviceIndex>(index));
  return static_cast<c10::DeviceIndex>(index);
}

// Name, UUID, compute capability, multiprocessors and bytes.
std::tuple<std::string, std::string, int64_t, int64_t, int64_t> properties(int64_t index) {
  const runtime::DeviceInfo& info = card(existing_card(index)).device().info();
  return {info.name, info.uuid, info.capability, info.multiprocessors, info.memory_bytes};
}

using Counts = c10::Dict<std::string, int64_t>;

Counts counts_of(const std::map<std::string, int64_t>& values) {
  Counts counts;
  for (const auto& [name, count] : values) counts.insert(name, count);
  return counts;
}

// Under the names that torch.cuda gives them.
Counts card_limits(int64_t index) {
  using enum cuda::Attribute;
  const runtime::Device& device = card(existing_card(index)).device();
  Counts values;
  for (const auto& [name, attribute] : {
           std::pair{"L2_cache_size", kL2Bytes},
           {"clock_rate", kClockKhz},
           {"is_multi_gpu_board", kIsOnSharedBoard},
           {"max_threads_per_block", kBlockThreads},
           {"max_threads_per_multi_processor", kResidentThreads},
           {"memory_bus_width", kMemoryBusBits},
           {"memory_clock_rate", kMemoryClockKhz},
           {"pci_bus_id", kPciBus},
           {"pci_device_id", kPciDevice},
           {"pci_domain_id", kPciDomain},
           {"regs_per_multiprocessor", kRegisters},
           {"shared_memory_per_block", kBlockSharedBytes},
           {"shared_memory_per_block_optin", kOptInSharedBytes},
           {"shared_memory_per_multiprocessor", kSharedBytes},
       }) {
    values.insert(name, runtime::attribute_of(device, attribute));
  }
  return values;
}

void define_stream_queries(torch::Library& library) {
  library.def("stream_handle", [](int64_t index, int64_t id) {
    return reinterpret_cast<int64_t>(card(existing_card(index)).queue(id).stream().handle());
  });
  library.def("find_stream", [](int64_t index, int64_t handle) {
    return card(existing_card(index)).find_stream(reinterpret_cast<cuda::Stream>(handle));
  });
  // These take the event_id of a live torch.Event that has been recorded.
  library.def("milliseconds_between", [](int64_t start, int64_t end) {
    return 1e3 * reinterpret_cast<runtime::Event*>(end)->seconds_since(
                     *reinterpret_cast<runtime::Event*>(start));
  });
  library.def("event_handle", [](int64_t event) {
    return reinterpret_cast<int64_t>(reinterpret_cast<runtime::Event*>(event)->handle());
  });
}

// Under the names that torch.accelerator gives them.
Counts allocator_statistics(int64_t index) {
  const auto stats = card_allocator().getDeviceStats(existing_card(index));
  Counts values = counts_of({{"num_alloc_retries", 0}, {"num_ooms", stats.num_ooms}});
  for (const auto& [name, pools] : {
           std::pair{"allocation", &stats.allocation},
           {"segment", &stats.segment},
           {"active", &stats.active},
           {"inactive_split", &stats.inactive_split},
           {"allocated_bytes", &stats.allocated_bytes},
           {"reserved_bytes", &stats.reserved_bytes},
           {"active_bytes", &stats.active_bytes},
           {"inactive_split_bytes", &stats.inactive_split_bytes},
           {"requested_bytes", &stats.requested_bytes},
       }) {
    const auto* stat = pools->data();
    for (const char* const pool : {".all.", ".small_pool.", ".large_pool."}) {
      const std::string prefix = std::string(name) + pool;
      values.insert(prefix + "current", stat->current);
      values.insert(prefix + "peak", stat->peak);
      values.insert(prefix + "allocated", stat->allocated);
      values.insert(prefix + "freed", stat->freed);
      ++stat;
    }
  }
  return values;
}

// For the releases whose torch.accelerator does not have them.
void define_allocator_queries(torch::Library& library) {
  library.def("memory_stats", &allocator_statistics);
  library.def("empty_cache", [] {
    if (card_allocator().initialized()) card_allocator().emptyCache({});
  });
  library.def("reset_peak_memory_stats",
              [](int64_t index) { card_allocator().resetPeakStats(existing_card(index)); });
  library.def("reset_accumulated_memory_stats",
              [](int64_t index) { card_allocator().resetAccumulatedStats(existing_card(index)); });
  library.def("get_memory_info", [](int64_t index) {
    return std::tuple<int64_t, int64_t>(card_allocator().getMemoryInfo(existing_card(index)));
  });
}

void define_memory_queries(torch::Library& library) {
  library.def("pinned_statistics", [] { return counts_of(pinned_statistics()); });
  library.def("reset_pinned_peaks", [] { reset_pinned_peaks(); });
  library.def("reset_pinned_totals", [] { reset_pinned_totals(); });
  library.def("register_pinned", [](int64_t address, int64_t bytes) {
    return register_pinned(reinterpret_cast<void*>(address), bytes);
  });
  library.def("unregister_pinned",
              [](int64_t address) { return unregister_pinned(reinterpret_cast<void*>(address)); });
  library.def("lend_storage", &lend_storage);
  library.def("borrow_storage",
              [](at::IntArrayRef handle, int64_t bytes, int64_t index, const at::Tensor& user) {
                return borrow_storage(handle, bytes, existing_card(index), user);
              });
}

OLDFLAME_REGISTER(query_operators) {
  static auto& library =
      *new torch::Library(torch::Library::DEF, "oldflame", std::nullopt, __FILE__, __LINE__);
  library.def("device_count", [] { return int64_t{card_count()}; });
  library.def("driver_started", [] { return driver_started(); });
  library.def("initialize", [] {
    existing_card(0);
    initialize_allocator();
  });
  library.def("in_bad_fork", [] { return in_bad_fork(); });
  library.def("properties", &properties);
  library.def("default_generator",
              [](int64_t index) { return at::Generator(default_generator(existing_card(index))); });
  library.def("current_generator", [] { return at::Generator(default_generator(-1)); });
  library.def("memory_fraction",
              [](int64_t index) { return memory_fraction(existing_card(index)); });
  library.def("set_memory_fraction", [](int64_t index, double fraction) {
    set_memory_fraction(existing_card(index), fraction);
  });
  library.def("seed_all", [](int64_t seed) { seed_all(seed); });
  library.def("launches", [] { return runtime::stats().launches; });
  library.def("replays", [] { return runtime::stats().replays; });
  library.def("fallbacks", [] { return counts_of(runtime::stats().fallbacks); });
  library.def("limits", &card_limits);
  library.def("redirect_torchscript", [] { redirect_torchscript(); });
  define_stream_queries(library);
  define_allocator_queries(library);
  define_memory_queries(library);
}

}  // namespace
}  // namespace oldflame::pytorch
