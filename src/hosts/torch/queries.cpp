// What our Python asks of the adapter, as torch.ops.oldflame.*.
#include "runtime/stats.hpp"
#include "torch/allocator.hpp"
#include "torch/generator.hpp"
#include "torch/native.hpp"

namespace oldflame::pytorch {
namespace {

// Starts the driver, and throws if there is no such card.
c10::DeviceIndex existing_card(int64_t index) {
  TORCH_CHECK(index >= 0 && index <= INT8_MAX, "there is no device oldflame:", index);
  card(static_cast<c10::DeviceIndex>(index));
  return static_cast<c10::DeviceIndex>(index);
}

// Name, UUID, compute capability, multiprocessors and bytes.
std::tuple<std::string, std::string, int64_t, int64_t, int64_t> properties(int64_t index) {
  const runtime::DeviceInfo& info = card(existing_card(index)).device().info();
  return {info.name, info.uuid, info.capability, info.multiprocessors, info.memory_bytes};
}

c10::Dict<std::string, int64_t> fallback_counts() {
  c10::Dict<std::string, int64_t> counts;
  for (const auto& [name, count] : runtime::stats().fallbacks) counts.insert(name, count);
  return counts;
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
  library.def("fallbacks", &fallback_counts);
}

}  // namespace
}  // namespace oldflame::pytorch
