#include "ggml/card.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "ggml/fault.hpp"
#include "ggml/names.hpp"
#include "runtime/log.hpp"
#include "selftest/selftest.hpp"
#include "tuning/cache.hpp"

namespace oldflame::ggml {
namespace {

// Kernels are loaded on first use, which is after the host has filled the card.
constexpr size_t kModuleBytes = size_t{8} << 20;

}  // namespace

Card::Card(runtime::Device& device, size_t index)
    : device_(device), name_(device_name(index)), description_(device.info().name + (device.info().emulated ? " (emulated)" : "")) {
  all_cards().push_back(this);
}

size_t Card::free_bytes() noexcept {
  try {
    const size_t free = device_.free_bytes();
    return free - std::min(free, kModuleBytes + (ready_ ? 0 : ops::kScratchBytes));
  } catch (const std::exception& error) {
    if (ready_) {
      fail("asking for the free memory", error);
    } else if (!said_unavailable_.exchange(true)) {
      runtime::log_error(fmt::format("opening the card failed on {}: {}", name_, error.what()));
    }
    return 0;
  }
}

void Card::synchronize() noexcept {
  if (ready_) attempt("queued work", [&] { context_->stream().synchronize(); });
}

void Card::prepare() {
  if (!context_) {
    selftest::check_before_first_use(device_, selftest::Scope::kGgml);
    context_.emplace(device_).tuning() = tuning::load_for_use(device_.info()).tuning;
  }
  context_->scratch();
  ready_ = true;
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
