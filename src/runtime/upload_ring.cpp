#include "runtime/upload_ring.hpp"

#include <algorithm>
#include <cstring>

namespace oldflame::runtime {

void UploadRing::upload(DevicePtr to, const void* from, size_t bytes) {
  for (size_t done = 0; done < bytes;) {
    if ((chunks_.empty() || chunks_.back().used == kChunkBytes) && !advance()) {
      stream_.upload(to, from, bytes);
      return stream_.synchronize();
    }
    Chunk& chunk = chunks_.back();
    char* const staged = static_cast<char*>(chunk.memory.data()) + chunk.used;
    const size_t length = std::min(bytes - done, kChunkBytes - chunk.used);
    std::memcpy(staged, static_cast<const char*>(from) + done, length);
    stream_.upload(to + done, staged, length);
    // Each upload starts on a cache line.
    chunk.used += (length + 63) / 64 * 64;
    if (chunk.used == kChunkBytes) stream_.record(chunk.read);
    done += length;
  }
}

bool UploadRing::advance() {
  if (chunks_.size() < most_chunks_ && (chunks_.empty() || !chunks_.front().read.done())) {
    try {
      chunks_.emplace_back(stream_.device());
      return true;
    } catch (const OutOfMemory&) {
      most_chunks_ = chunks_.size();
    } catch (const driver::Error& error) {
      if (error.result() != cuda::Result::kOutOfMemory) throw;
      most_chunks_ = chunks_.size();
    }
  }
  if (chunks_.empty()) return false;
  chunks_.front().read.synchronize();
  chunks_.front().used = 0;
  chunks_.splice(chunks_.end(), chunks_, chunks_.begin());
  return true;
}

}  // namespace oldflame::runtime
