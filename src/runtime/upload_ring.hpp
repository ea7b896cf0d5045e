// Uploads that give the caller its memory back at once, though the card is still busy.
#pragma once

#include <cstddef>
#include <list>

#include "runtime/buffer.hpp"
#include "runtime/stream.hpp"

namespace oldflame::runtime {

// The bytes wait for their turn in pinned memory. Not thread-safe; the stream must outlive it.
class UploadRing {
 public:
  static constexpr size_t kChunkBytes = size_t{4} << 20;
  static constexpr size_t kMostChunks = 32;

  explicit UploadRing(Stream& stream, size_t most_chunks = kMostChunks)
      : stream_(stream), most_chunks_(most_chunks) {}

  // Waits only if all the chunks that it may have, or can pin, are still to be read.
  void upload(DevicePtr to, const void* from, size_t bytes);

 private:
  struct Chunk {
    explicit Chunk(Device& device) : memory(device, kChunkBytes), read(device) {}

    PinnedBuffer memory;
    Event read;
    size_t used = 0;
  };

  // Makes the last chunk an empty one. False if there is no chunk at all.
  bool advance();

  Stream& stream_;
  size_t most_chunks_;
  std::list<Chunk> chunks_;  // in the order of their last use
};

}  // namespace oldflame::runtime
