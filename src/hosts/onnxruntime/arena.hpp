// The card memory of a session's intermediate values. It is wholly free between runs and its
// addresses last, so the recordings of all shapes and partitions share it.
#pragma once

#include <list>
#include <map>

#include "onnxruntime/value.hpp"
#include "runtime/buffer.hpp"

namespace oldflame::onnx {

class Arena {
 public:
  // `limit` is for it and the session's weights together.
  Arena(runtime::Stream& stream, size_t limit) : stream_(stream), limit_(limit) {}

  // Gives `storage` an address until it dies. Throws runtime::OutOfMemory.
  void place(Storage& storage);
  // Counts memory outside the arena against the limit, until the result dies. Throws as above.
  std::shared_ptr<void> set_aside(size_t bytes);
  // Gives all back to the driver. Nothing may be placed, and older recordings become void.
  void release();

  size_t bytes() const { return bytes_; }
  int generation() const { return generation_; }

 private:
  struct Chunk {
    runtime::Buffer buffer;
    std::map<size_t, size_t> gaps;  // offset -> size
    void give_back(size_t offset, size_t size);
  };

  void require_room(size_t bytes) const;
  Chunk& grow(size_t least);

  runtime::Stream& stream_;
  size_t limit_;
  std::shared_ptr<size_t> set_aside_ = std::make_shared<size_t>();  // weights may outlive it
  std::list<Chunk> chunks_;
  size_t bytes_ = 0;
  int generation_ = 0;
};

}  // namespace oldflame::onnx
