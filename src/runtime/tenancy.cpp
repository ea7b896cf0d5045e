#include "runtime/tenancy.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "runtime/buffer.hpp"
#include "runtime/log.hpp"
#include "runtime/settings.hpp"

namespace oldflame::runtime {
namespace {

// A piece of a launch has at least so many blocks for each multiprocessor, to keep the card full.
constexpr int kLeastWaves = 8;

sharing::Nanos nanos_of(double seconds) {
  return static_cast<sharing::Nanos>(std::min(seconds, 1e3) * sharing::kSecond);
}

void complain_of_ledger(const std::string& problem) {
  if (!settings().terms.are_chosen()) return;
  log_warning(fmt::format(
      "{}. This process takes no turns with other tenants, and 'oldflame status' omits it. "
      "Mend that, or set OLDFLAME_SHARE_DIR to a local folder that you can write to.",
      problem));
}

}  // namespace

sharing::CardFacts facts_of(const DeviceInfo& card) {
  return {card.uuid, card.name, static_cast<int64_t>(card.installed_bytes), card.emulated};
}

Lodging::Lodging(const DeviceInfo& card)
    : seat_(settings().terms, sharing::identify(settings().terms), facts_of(card),
            complain_of_ledger),
      account_(seat_) {
  const int64_t bytes = sharing::context_bytes(card.multiprocessors);
  if (account_.add_context(bytes)) return;
  if (!account_.can_count()) {
    throw std::runtime_error(
        "the cap of --memory (OLDFLAME_MEMORY) cannot be kept without the ledger. Set "
        "OLDFLAME_SHARE_DIR to a local folder that you can write to, or run without a cap.");
  }
  throw OutOfMemory(fmt::format(
      "{} is out of memory: a process needs {} MiB to open it, and {} MiB of {} are free. {}",
      card.name, bytes >> 20, account_.room().value_or(0) >> 20, card.memory_bytes >> 20,
      card.is_capped() ? "Raise --memory (OLDFLAME_MEMORY), or run fewer processes under it."
                       : "'oldflame status' shows who holds the rest."));
}

Gate::Gate(sharing::Seat& seat, cuda::Context context, const DeviceInfo& card)
    : least_parts_(std::max(card.multiprocessors, 1) * kLeastWaves),
      meter_(context, /*clock_runs_when_idle=*/!card.emulated),
      turns_(seat, meter_, sharing::machine_clock(),
             card.emulated ? sharing::kEmulatedPace : sharing::kRealPace) {}

unsigned Gate::enter(cuda::Stream stream, double seconds, unsigned parts) {
  const std::scoped_lock lock(mutex_);
  if (!turns_.has_company()) {
    meter_.before_work(stream, nanos_of(seconds + kLaunchSeconds), Meter::Mode::kSparse);
    return parts;
  }
  const sharing::Piece piece =
      turns_.admit({nanos_of(seconds + kLaunchSeconds), parts}, least_parts_);
  meter_.before_work(stream, piece.estimate, Meter::Mode::kExact);
  return piece.parts;
}

void Gate::leave(cuda::Stream stream) {
  const std::scoped_lock lock(mutex_);
  meter_.after_work(stream);
}

// A graph saves enough to be worth a turn of twice the length.
bool Gate::takes_at_once(double seconds) {
  const std::scoped_lock lock(mutex_);
  return !turns_.has_company() || nanos_of(seconds) <= 2 * turns_.largest_piece();
}

void Gate::before_wait(cuda::Stream stream) {
  const std::scoped_lock lock(mutex_);
  meter_.mark(stream);
  turns_.before_wait();
}

void Gate::after_wait() {
  const std::scoped_lock lock(mutex_);
  turns_.after_wait();
}

}  // namespace oldflame::runtime
