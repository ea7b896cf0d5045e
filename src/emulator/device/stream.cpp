#include "emulator/device/stream.hpp"

#include <utility>

#include "emulator/device/context.hpp"

namespace oldflame::emulator {

bool Mark::is_complete() const { return !stream || stream->done() >= position; }

void Mark::complete() const {
  if (stream) stream->run_until(position);
}

void Stream::push(std::function<void()> work) {
  polls_ = 0;
  queue_.push_back(std::move(work));
  while (queue_.size() > kMaxItems) run_until(done_ + 1);
}

// A mark names only work that was queued earlier, so waits cannot form a cycle.
void Stream::wait_for(const Mark& mark) {
  if (!mark.is_complete() && mark.stream.get() != this) push([mark] { mark.complete(); });
}

void Stream::run_until(uint64_t position) {
  while (done_ < position) {
    const std::function<void()> work = std::move(queue_.front());
    queue_.pop_front();
    ++done_;
    context_->attempt(work);
  }
}

void Stream::abandon() {
  done_ += queue_.size();
  queue_.clear();
  context_ = nullptr;
}

}  // namespace oldflame::emulator
