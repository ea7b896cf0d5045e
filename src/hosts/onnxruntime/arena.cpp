#include "onnxruntime/arena.hpp"

#include <algorithm>

namespace oldflame::onnx {
namespace {

constexpr size_t kArenaAlignment = 256;
constexpr size_t kLeastChunkBytes = size_t{2} << 20;

}  // namespace

void Arena::Chunk::give_back(size_t offset, size_t size) {
  auto after = gaps.lower_bound(offset);
  if (after != gaps.end() && after->first == offset + size) {
    size += after->second;
    after = gaps.erase(after);
  }
  if (after != gaps.begin() && std::prev(after)->first + std::prev(after)->second == offset) {
    std::prev(after)->second += size;
  } else {
    gaps.emplace(offset, size);
  }
}

void Arena::require_room(size_t bytes) const {
  const size_t held = bytes_ + *set_aside_;
  if (bytes <= limit_ - held) return;
  throw runtime::OutOfMemory(
      fmt::format("the session is out of memory: it holds {} bytes and needs {} more, but its "
                  "gpu_mem_limit is {}. Raise or remove that option.",
                  held, bytes, limit_));
}

std::shared_ptr<void> Arena::set_aside(size_t bytes) {
  require_room(bytes);
  *set_aside_ += bytes;
  return {set_aside_.get(), [total = set_aside_, bytes](void*) { *total -= bytes; }};
}

// By half at least, so that shapes that grow with each token rarely need more.
Arena::Chunk& Arena::grow(size_t least) {
  const auto add = [&](size_t size) -> Chunk& {
    require_room(size);
    Chunk& chunk = chunks_.emplace_back(runtime::Buffer(stream_, size, runtime::Reuse::kNever));
    chunk.gaps.emplace(0, size);
    bytes_ += size;
    return chunk;
  };
  try {
    return add(std::max({least, kLeastChunkBytes, bytes_ / 2}));
  } catch (const runtime::OutOfMemory&) {
    return add(least);
  }
}

void Arena::place(Storage& storage) {
  const size_t size = (std::max<size_t>(storage.bytes, 1) + kArenaAlignment - 1) & -kArenaAlignment;
  Chunk* best = nullptr;
  size_t offset = 0;
  size_t room = 0;
  for (Chunk& chunk : chunks_) {
    for (const auto& [start, gap] : chunk.gaps) {
      if (gap < size || (best != nullptr && gap >= room)) continue;
      best = &chunk;
      offset = start;
      room = gap;
    }
  }
  if (best == nullptr) {
    best = &grow(size);
    room = best->buffer.size();
  }
  best->gaps.erase(offset);
  if (room > size) best->gaps.emplace(offset + size, room - size);
  storage.address = best->buffer.address() + offset;
  storage.lease = {best, [offset, size](Chunk* chunk) { chunk->give_back(offset, size); }};
}

void Arena::release() {
  chunks_.clear();
  bytes_ = 0;
  ++generation_;
}

}  // namespace oldflame::onnx
