#include "ggml/card.hpp"

#include <dlfcn.h>
#include <fmt/format.h>

#include <algorithm>
#include <string_view>

#include "ggml/fault.hpp"
#include "ggml/host.hpp"
#include "ggml/names.hpp"
#include "runtime/log.hpp"

namespace oldflame::ggml {
namespace {

// Kernels are loaded on first use, which is after the host has filled the card.
constexpr size_t kModuleBytes = size_t{8} << 20;

// Ollama from 0.30 gives a model the card that it chose, through CUDA_VISIBLE_DEVICES, only if the
// device's name or description has "CUDA" in it. It alone loads us under the name of CUDA's
// backend.
bool is_loaded_as_cuda_backend() {
  Dl_info self{};
  return dladdr(reinterpret_cast<void*>(is_loaded_as_cuda_backend), &self) != 0 &&
         std::string_view(self.dli_fname).ends_with("/libggml-cuda.so");
}

std::string description_of(const runtime::DeviceInfo& card) {
  const bool is_newer_ollama = !host().layout->is_ollama && is_loaded_as_cuda_backend();
  return fmt::format("{}{}{}", card.name, card.emulated ? " (emulated)" : "",
                     is_newer_ollama ? " (CUDA driver)" : "");
}

}  // namespace

Card::Card(runtime::Device& device, size_t index)
    : hosts::Card(device, selftest::Scope::kGgml),
      name_(device_name(index)),
      description_(description_of(device.info())) {
  all_cards().push_back(this);
}

size_t Card::free_bytes() noexcept {
  try {
    const size_t free = device().free_bytes();
    return free - std::min(free, kModuleBytes + (in_use() ? 0 : ops::kScratchBytes));
  } catch (const std::exception& error) {
    if (in_use()) {
      fail("asking for the free memory", error);
    } else if (!said_unavailable_.exchange(true)) {
      runtime::log_error(fmt::format("opening the card failed on {}: {}", name_, error.what()));
    }
    return 0;
  }
}

void Card::synchronize() noexcept {
  if (in_use()) attempt("queued work", [&] { main().stream().synchronize(); });
}

void Card::fail(const char* what, const std::exception& error) const noexcept {
  // A host's static destructors may run after the driver's.
  const auto* const refused = dynamic_cast<const driver::Error*>(&error);
  if (refused != nullptr && refused->result() == cuda::Result::kDeinitialized) return;
  end_process(fmt::format("{} failed on {}: {}", what, name_, error.what()));
}

std::vector<Card*>& all_cards() {
  static auto& instance = *new std::vector<Card*>;
  return instance;
}

}  // namespace oldflame::ggml
