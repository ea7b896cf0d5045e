// Queues of work that runs as late as the driver's rules allow, so that a missing synchronisation
// gives wrong results every time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>

namespace oldflame::emulator {

class Context;
class Stream;

// A point in a stream: all the work that was queued before it. The default is always complete.
struct Mark {
  std::shared_ptr<Stream> stream;
  uint64_t position = 0;

  [[nodiscard]] bool is_complete() const;
  void complete() const;
};

class Stream : public std::enable_shared_from_this<Stream> {
 public:
  // A blocking stream is ordered with its context's default stream.
  Stream(Context& context, bool blocking) : context_(&context), blocking_(blocking) {}

  // Runs the oldest work once the queue is full.
  void push(std::function<void()> work);
  void wait_for(const Mark& mark);
  Mark end() { return {shared_from_this(), done_ + queue_.size()}; }
  // A failure becomes the context's sticky error, and from then on work is dropped.
  void run_until(uint64_t position);
  // For when the context ends, while marks may keep the stream alive.
  void abandon();

  // Counts a query, and gives the number since work was last queued.
  int poll() { return ++polls_; }

  [[nodiscard]] uint64_t done() const { return done_; }
  [[nodiscard]] bool is_idle() const { return queue_.empty(); }
  [[nodiscard]] bool is_blocking() const { return blocking_; }

  uint64_t awaited = 0;  // the furthest position for which a wait of the host was counted

 private:
  static constexpr size_t kMaxItems = 1024;

  Context* context_;
  bool blocking_;
  std::deque<std::function<void()>> queue_;
  uint64_t done_ = 0;
  int polls_ = 0;
};

struct Event {
  Mark mark;
  int polls = 0;  // since it was recorded
  bool timed = false;
  std::shared_ptr<double> seconds;  // the context's clock at the mark, if timed and recorded
};

}  // namespace oldflame::emulator
