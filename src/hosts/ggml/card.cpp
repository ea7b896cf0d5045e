#include "ggml/card.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "ggml/names.hpp"
#include "runtime/log.hpp"
#include "selftest/selftest.hpp"
#include "tuning/cache.hpp"

namespace oldflame::ggml {
namespace {

// Kernels are loaded on first use, which is after the host has filled the card.
constexpr size_t kModuleBytes = size_t{8} << 20;

// The other cards may have taken its results.
std::atomic<bool> a_used_card_has_failed = false;

}  // namespace

Card::Card(runtime::Device& device, size_t index)
    : device_(device),
      name_(device_name(index)),
      description_(device.info().name + (device.info().emulated ? " (emulated)" : "")) {
  all_cards().push_back(this);
}

size_t Card::free_bytes() {
  const size_t free = device_.free_bytes();
  return free - std::min(free, kModuleBytes + (ready_ ? 0 : ops::kScratchBytes));
}

void Card::synchronize() noexcept {
  const uint64_t queued = downloads.count();
  if (ready_) attempt("queued work", [&] { context_->stream().synchronize(); });
  if (has_failed()) downloads.spoil_first(queued);
  downloads.forget_first(queued);
}

// The event may lie before some of the downloads, but the host need not say when it has those.
void Card::synchronize(const runtime::Event& event) noexcept {
  const uint64_t queued = downloads.count();
  attempt("queued work", [&] { event.synchronize(); });
  if (has_failed()) synchronize();
  downloads.forget_first(queued);
}

void Card::poll() noexcept {
  if (ready_) attempt("queued work", [&] { context_->stream().idle(); });
}

void Card::prepare() {
  if (!context_) {
    selftest::check_before_first_use(device_, selftest::Scope::kGgml);
    context_.emplace(device_).tuning() = tuning::load_for_use(device_.info()).tuning;
  }
  context_->scratch();
  ready_ = true;
}

void Card::fail(const char* what, const std::exception& error) noexcept {
  if (ready_) a_used_card_has_failed = true;
  if (failed_.exchange(true)) return;
  // A host's static destructors may run after the driver's.
  const auto* const refused = dynamic_cast<const driver::Error*>(&error);
  if (refused != nullptr && refused->result() == cuda::Result::kDeinitialized) return;
  runtime::log_error(fmt::format("{} failed on {}, which will compute nothing more: {}", what,
                                 name_, error.what()));
}

bool Card::has_failed() const { return failed_ || a_used_card_has_failed; }

std::vector<Card*>& all_cards() {
  static auto& instance = *new std::vector<Card*>;
  return instance;
}

}  // namespace oldflame::ggml
