// Everything the plug-in keeps for one device.
#pragma once

#include <atomic>
#include <exception>
#include <mutex>
#include <string>
#include <vector>

#include "common/card.hpp"
#include "ggml/layout.hpp"
#include "ggml/replays.hpp"

namespace oldflame::ggml {

// All of the host's streams and buffers on a card share one queue, so work runs in the order in
// which it was asked for, and there is one scratch area. Thread-safe; lasts as long as the process.
class Card : public hosts::Card {
 public:
  Card(runtime::Device& device, size_t index);

  const std::string& name() const { return name_; }
  const std::string& description() const { return description_; }

  // What the host may still allocate: it has no way to account for our scratch and kernels. A
  // card that cannot be opened has none, which is said once; the host may have others.
  size_t free_bytes() noexcept;

  // Calls `work(ops::Context&)` with the queue to itself. The first call prepares the card,
  // which may throw.
  template <typename Work>
  auto use(Work work) {
    const std::scoped_lock lock(mutex_);
    return work(main());
  }

  // Waits for the queue without keeping other threads from adding to it.
  void synchronize() noexcept;

  // For slots that cannot return a failure.
  template <typename Work>
  void attempt(const char* what, Work work) noexcept {
    try {
      work();
    } catch (const std::exception& error) {
      fail(what, error);
    }
  }
  // Ends the process, since card memory may now hold anything and the host would go on to use it.
  // Returns only if the process is exiting already, and the driver has shut down.
  void fail(const char* what, const std::exception& error) const noexcept;

  // Only within use().
  Replays replays;

  // As the host sees this card.
  Object device_object;
  Object buffer_type;
  Object pinned_buffer_type;

 private:
  std::string name_;
  std::string description_;
  std::atomic<bool> said_unavailable_ = false;
  std::mutex mutex_;
};

// Complete before the host sees any card. Never destroyed: hosts free buffers from their own static
// destructors.
std::vector<Card*>& all_cards();

}  // namespace oldflame::ggml
