// Work that is recorded without being run, as by CUDA's stream capture. The driver captures
// nothing, so other threads are not disturbed, and memory and code can still be loaded.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/launch_graph.hpp"
#include "runtime/stream.hpp"

namespace oldflame::runtime {

class Pool;

// Until finish(), the launches, copies and fills of its streams are noted in the order of the
// calls, and their cached buffers come from the pool. Their events stay real. Any thread may add
// work, but the caller keeps finish() and replay() apart from other calls.
class Capture {
 public:
  // How a random kernel's parameters hold its key.
  struct Key {
    uint64_t seed, offset;
  };

  // The pool is of the stream's card. The streams must outlive this.
  Capture(Stream& stream, std::shared_ptr<Pool> pool);
  Capture(const Capture&) = delete;
  Capture& operator=(const Capture&) = delete;
  // Waits for the last replay.
  ~Capture();

  // Captures this stream too, whose scratch memory must exist already.
  void include(Stream& stream);

  // A seed that stands for the next of replay()'s keys. Wherever it begins a Key in a launch's
  // parameters, a replay puts that key's seed, and adds that key's offset.
  uint64_t placeholder_seed();

  // Throws std::runtime_error, as finish() then will. `what` is the subject of the message.
  [[noreturn]] void refuse(std::string_view what, std::string_view remedy);

  // Lets the streams go, even if it throws.
  void finish();

  // On any stream of the card. The work uses the captured streams' scratch memory, so it goes after
  // what they have queued, and before what they queue next. Only copies and fills split its graph.
  void replay(Stream& stream, std::span<const Key> keys);

  const std::shared_ptr<Pool>& pool() const { return pool_; }

 private:
  friend class Stream;

  struct Stretch {
    LaunchGraph launches;
    std::function<void(Stream&)> then;  // a copy or a fill, if any
  };

  // Where a launch's parameters hold a placeholder.
  struct KeyUse {
    LaunchGraph* launches;
    size_t launch, at;
    size_t key;
    uint64_t offset;
  };

  void add(const Launch& launch);
  void add(std::function<void(Stream&)> call);
  void release_streams();

  std::shared_ptr<Pool> pool_;
  std::vector<Stream*> streams_;
  Event ready_, replayed_;
  uint64_t first_placeholder_;

  std::mutex mutex_;  // guards the rest, and streams_, until finish()
  std::deque<Stretch> stretches_;
  std::vector<KeyUse> key_uses_;
  size_t keys_ = 0;
  std::string failure_;
};

}  // namespace oldflame::runtime
