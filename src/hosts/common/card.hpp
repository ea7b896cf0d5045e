// What every host does to a card before it computes there.
#pragma once

#include <atomic>
#include <list>
#include <mutex>

#include "ops/core/context.hpp"
#include "selftest/selftest.hpp"

namespace oldflame::hosts {

// The base of each host's Card. It touches the card only when asked for a context. Its functions
// are thread-safe, but the contexts that they give are not.
class Card {
 public:
  // `checks` says which kernels the host will use.
  Card(runtime::Device& device, selftest::Scope checks) : device_(device), checks_(checks) {}

  runtime::Device& device() const { return device_; }
  // Whether prepare() has succeeded.
  bool in_use() const { return main_ != nullptr; }

  // Runs the self-check, makes the main context and takes its scratch memory before the host fills
  // the card. After runtime::OutOfMemory it can be called again; after success it does nothing.
  void prepare();
  ops::Context& main() {
    if (!in_use()) prepare();
    return *main_;
  }

  // One more stream with the card's tuning, which lasts as long as this object. It takes scratch
  // memory only if an operator needs some.
  ops::Context& add_context();

 private:
  ops::Context& add_tuned_context();

  runtime::Device& device_;
  selftest::Scope checks_;
  std::mutex contexts_mutex_;
  std::list<ops::Context> contexts_;  // the main one first
  std::atomic<ops::Context*> main_ = nullptr;
};

}  // namespace oldflame::hosts
