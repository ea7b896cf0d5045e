#include "common/card.hpp"

#include "tuning/cache.hpp"

namespace oldflame::hosts {

void Card::prepare() {
  const std::scoped_lock lock(contexts_mutex_);
  if (in_use()) return;
  if (contexts_.empty()) {
    selftest::check_before_first_use(device_, checks_);
    add_tuned_context();
  }
  contexts_.front().scratch();
  main_ = &contexts_.front();
}

ops::Context& Card::add_context() {
  prepare();
  const std::scoped_lock lock(contexts_mutex_);
  return add_tuned_context();
}

ops::Context& Card::add_tuned_context() {
  ops::Context& context = contexts_.emplace_back(device_);
  context.tuning() = tuning::load_for_use(device_.info()).tuning;
  return context;
}

}  // namespace oldflame::hosts
