#include "runtime/recording.hpp"

#include <stdexcept>

namespace oldflame::runtime {

Recording::Recording(Stream& stream, const std::function<void()>& work) : stream_(stream) {
  stream.recording_ = this;
  try {
    work();
  } catch (...) {
    stream.recording_ = nullptr;
    throw;
  }
  stream.recording_ = nullptr;
  if (whole_) launches_.build(stream.device());
}

void Recording::replay() {
  if (!whole_) throw std::logic_error("a recording with copies or events cannot be replayed");
  launches_.queue(stream_);
}

}  // namespace oldflame::runtime
