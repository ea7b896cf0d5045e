#include "onnxruntime/arena.hpp"

#include <algorithm>
#include <bit>

namespace oldflame::onnx {
namespace {

constexpr size_t kAlignment = 256;
constexpr size_t kLeastChunkBytes = size_t{2} << 20;

size_t rounded_size(size_t bytes, bool varies) {
  const auto round_up = [&](size_t step) { return (bytes + step - 1) / step * step; };
  if (!varies) return std::max(round_up(kAlignment), kAlignment);
  if (bytes <= size_t{1} << 20) return std::bit_ceil(std::max(bytes, size_t{16} << 10));
  return round_up(std::bit_floor(bytes) / 8);
}

// The arena grows by this much at least, so that shapes that grow with each token rarely need more.
size_t slack(size_t bytes) { return std::max(kLeastChunkBytes, bytes / 8); }

// The first gap of that size from `start` on.
uint64_t first_gap(const std::map<uint64_t, Arena::Place>& taken, uint64_t start, size_t bytes) {
  for (auto next = taken.lower_bound(start); next != taken.end() && next->first - start < bytes;
       ++next) {
    start = next->first + next->second.bytes;
  }
  return start;
}

}  // namespace

void Allowance::require_room(size_t in_arena, size_t more) const {
  const size_t held = *weights_ + in_arena;
  if (held <= limit_ && more <= limit_ - held) return;
  throw runtime::OutOfMemory(
      fmt::format("the session is out of memory: it holds {} bytes and needs {} more, but its "
                  "gpu_mem_limit is {}. Raise or remove that option.",
                  held, more, limit_));
}

std::shared_ptr<void> Allowance::set_aside(size_t bytes) {
  require_room(need_, bytes);
  *weights_ += bytes;
  return {weights_.get(), [total = weights_, bytes](void*) { *total -= bytes; }};
}

// A block that proves too small would lie idle beside the new chunks. So a session whose need is
// unknown starts from nothing, and one whose need is known starts with enough.
Arena::Turn::Turn(Arena& arena, Allowance& session) : arena_(arena), lock_(arena.mutex_) {
  if (std::ranges::count(arena.sessions_, &session) == 0) {
    arena.sessions_.push_back(&session);
    if (arena.bytes_ > kLeastChunkBytes) arena.release();
  } else if (arena.bytes_ < session.need_) {
    arena.release();
    try {
      arena.add_chunk(session.need_ + (session.is_limited() ? 0 : slack(session.need_) / 2));
    } catch (const runtime::OutOfMemory&) {
      session.need_ = 0;  // this run may be a smaller one
    }
  }
  arena.holder_ = &session;
  arena.peak_ = 0;
}

Arena::Turn::~Turn() {
  arena_.holder_ = nullptr;
  arena_.trim();
}

void Arena::shrink(Allowance& session) {
  const std::scoped_lock lock(mutex_);
  session.need_ = 0;
  release();
}

void Arena::forget(Allowance& session) {
  const std::scoped_lock lock(mutex_);
  std::erase(sessions_, &session);
  trim();
}

void Arena::release_if_idle() {
  const std::scoped_lock lock(mutex_);
  if (holder_ == nullptr) release();
}

void Arena::trim() {
  size_t most = 0;
  for (const Allowance* session : sessions_) most = std::max(most, session->need_);
  if (most == 0 || bytes_ > most + slack(most)) release();
}

void Arena::release() {
  if (chunks_.empty()) return;
  chunks_.clear();
  bytes_ = 0;
  ++generation_;
}

DevicePtr Arena::add_chunk(size_t bytes) {
  chunks_.emplace_back(card_.main().stream(), bytes, runtime::Reuse::kNever);
  bytes_ += bytes;
  return chunks_.back().address();
}

DevicePtr Arena::find_room(size_t bytes) {
  for (const runtime::Buffer& chunk : chunks_) {
    const DevicePtr address = first_gap(by_address_, chunk.address(), bytes);
    if (address + bytes <= chunk.address() + chunk.size()) return address;
  }
  holder_->require_room(bytes_, bytes);
  if (!holder_->is_limited() && bytes < slack(bytes_)) {
    try {
      return add_chunk(rounded_size(slack(bytes_), false));
    } catch (const runtime::OutOfMemory&) {  // NOLINT(bugprone-empty-catch): less may fit
    }
  }
  return add_chunk(bytes);
}

void Arena::place(Storage& storage, bool size_varies) {
  const size_t bytes = rounded_size(storage.bytes, size_varies);
  const size_t packed = first_gap(by_packed_, 0, bytes);
  holder_->require_room(packed, bytes);
  occupy(storage, {find_room(bytes), packed, bytes});
  raise_peak(packed + bytes);
  holder_->need_ = std::max(holder_->need_, peak_);
}

void Arena::occupy(Storage& storage, const Place& place) {
  by_address_[place.address] = by_packed_[place.packed] = place;
  storage.address = place.address;
  storage.lease = {this, [place](Arena* arena) {
                     arena->by_address_.erase(place.address);
                     arena->by_packed_.erase(place.packed);
                   }};
}

const Arena::Place* Arena::place_of(const Storage& storage) const {
  const auto found = by_address_.find(storage.address);
  return found == by_address_.end() ? nullptr : &found->second;
}

Ints Arena::state() const {
  Ints numbers;
  for (const auto& [address, place] : by_address_) {
    for (const uint64_t number : {address, place.packed, place.bytes}) numbers.push_back(number);
  }
  return numbers;
}

bool Arena::has_excess() const { return bytes_ > peak_ + slack(peak_); }

}  // namespace oldflame::onnx
