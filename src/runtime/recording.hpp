// A run of launches, noted while it runs so that it can be queued again.
#pragma once

#include <functional>

#include "runtime/launch_graph.hpp"
#include "runtime/stream.hpp"

namespace oldflame::runtime {

class Recording {
 public:
  // Calls `work`, whose launches run as usual and are also noted. Nothing is captured by the
  // driver, so other threads and a failing `work` are not disturbed.
  Recording(Stream& stream, const std::function<void()>& work);
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;

  // False if the work queued anything but launches. It then cannot be replayed.
  bool is_whole() const { return whole_; }
  // Whether the work that is being recorded on `stream` has done so yet.
  static bool is_spoiled_on(const Stream& stream) {
    return stream.recording_ != nullptr && !stream.recording_->whole_;
  }
  // False if the driver or the card has no CUDA graphs, or no memory for this one.
  bool is_graph() const { return launches_.is_graph(); }

  // As one CUDA graph, or else launch by launch. It waits only for a turn on the card.
  void replay();

 private:
  friend class Stream;

  Stream& stream_;
  bool whole_ = true;
  LaunchGraph launches_;
};

}  // namespace oldflame::runtime
