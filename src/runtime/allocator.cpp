#include "runtime/allocator.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "runtime/buffer.hpp"
#include "runtime/capture.hpp"
#include "runtime/stats.hpp"
#include "sharing/account.hpp"

namespace oldflame::runtime {
namespace {

constexpr size_t kMiB = size_t{1} << 20;

// Eight sizes to each power of two, so that near requests share blocks. The driver itself counts in
// 512 bytes for small allocations and 2 MiB for large ones.
size_t size_class(size_t bytes) {
  const size_t step = std::clamp<size_t>(std::bit_floor(bytes) / 8, 512, 2 * kMiB);
  return std::max(bytes, (bytes + step - 1) / step * step);  // the sum may wrap
}

}  // namespace

Block::Block(driver::OwnedMemory owned, size_t size, sharing::Account& charged)
    : memory(std::move(owned)), bytes(size), account(charged) {
  count_card_bytes(static_cast<int64_t>(bytes));
}

Block::~Block() {
  memory = {};  // before another process is told that there is room
  account.remove(bytes);
  count_card_bytes(-static_cast<int64_t>(bytes));
}

Pool::~Pool() {
  if (idle_.empty()) return;
  try {
    for (const auto& [bytes, block] : idle_) device_.allocator().pooled_bytes_ -= bytes;
    device_.synchronize();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a lost context has no work
  }
}

std::unique_ptr<Block> Pool::take(size_t least, size_t most) {
  const std::scoped_lock lock(mutex_);
  const auto found = idle_.lower_bound(least);
  if (found == idle_.end() || found->first > most) return nullptr;
  device_.allocator().pooled_bytes_ -= found->first;
  return std::move(idle_.extract(found).mapped());
}

void Pool::keep(std::unique_ptr<Block> block) {
  const std::scoped_lock lock(mutex_);
  const size_t bytes = block->bytes;
  idle_.emplace(bytes, std::move(block));
  device_.allocator().pooled_bytes_ += bytes;
}

Allocator::Allocator(cuda::Context context, const DeviceInfo& card, sharing::Account& account)
    : context_(context), card_(card), account_(account) {}

std::unique_ptr<Block> Allocator::allocate(size_t bytes) {
  if (auto block = try_to_allocate(bytes)) return block;
  empty_cache();
  if (auto block = try_to_allocate(bytes)) return block;
  std::unique_lock lock(mutex_);
  const std::vector<std::function<void()>> releases = releases_;
  lock.unlock();
  for (const auto& release : releases) {
    release();
    if (auto block = try_to_allocate(bytes)) return block;
  }
  const std::string cap =
      card_.is_capped()
          ? fmt::format(" under the cap of {} MiB that --memory (OLDFLAME_MEMORY) sets",
                        card_.memory_bytes / kMiB)
          : "";
  throw OutOfMemory(fmt::format(
      "{} is out of memory: {:.1f} MiB were asked for, {:.1f} MiB are free{}", card_.name,
      static_cast<double>(bytes) / kMiB, static_cast<double>(available_bytes()) / kMiB, cap));
}

std::unique_ptr<Block> Allocator::try_to_allocate(size_t bytes) {
  const driver::ContextScope scope(context_);
  if (!account_.add(bytes)) return nullptr;
  DevicePtr address = 0;
  const cuda::Result result = driver::api().cuMemAlloc_v2(&address, bytes);
  if (result != cuda::Result::kSuccess) account_.remove(bytes);
  if (result == cuda::Result::kOutOfMemory) return nullptr;
  driver::check(result, "cuMemAlloc");
  return std::make_unique<Block>(driver::OwnedMemory(context_, address), bytes, account_);
}

std::unique_ptr<Block> Allocator::take(const Stream& stream, size_t bytes) {
  bytes = size_class(bytes);
  const Capture* const capture = stream.capture();
  return capture != nullptr ? take_pooled(stream, capture->pool(), bytes)
                            : take_cached(stream, bytes);
}

// A pool cannot give blocks up to make room, so it lends larger ones than are asked for.
std::unique_ptr<Block> Allocator::take_pooled(const Stream& stream,
                                              const std::shared_ptr<Pool>& pool, size_t bytes) {
  std::unique_ptr<Block> block = pool->take(bytes, 2 * bytes);
  if (block) return block;
  try {
    block = take_cached(stream, bytes);
  } catch (const OutOfMemory&) {
    block = pool->take(bytes, SIZE_MAX);
    if (!block) throw;
    return block;
  }
  block->pool = pool;
  pool->bytes_ += block->bytes;
  return block;
}

std::unique_ptr<Block> Allocator::take_cached(const Stream& stream, size_t bytes) {
  {
    const std::scoped_lock lock(mutex_);
    for (auto [entry, end] = cache_.equal_range(bytes); entry != end; ++entry) {
      const Block& block = *entry->second;
      if (block.last_stream == &stream || !block.last_use || block.last_use->done()) {
        cached_bytes_ -= bytes;
        return std::move(cache_.extract(entry).mapped());
      }
    }
  }
  return allocate(bytes);
}

void Allocator::give_back(Stream& stream, std::unique_ptr<Block> block) {
  if (block->pool) {
    if (const std::shared_ptr<Pool> pool = block->pool->lock()) return pool->keep(std::move(block));
    // A graph's results are read on any stream, with no word to the allocator.
    return stream.device().synchronize();
  }
  if (!block->last_use) block->last_use.emplace(stream.device());
  stream.record(*block->last_use);
  block->last_stream = &stream;
  const std::scoped_lock lock(mutex_);
  const size_t bytes = block->bytes;
  cache_.emplace(bytes, std::move(block));
  cached_bytes_ += bytes;
}

void Allocator::empty_cache() {
  const std::scoped_lock lock(mutex_);
  for (const auto& [bytes, block] : cache_) {
    if (block->last_use) block->last_use->synchronize();
  }
  cache_.clear();
  cached_bytes_ = 0;
}

void Allocator::on_shortage(std::function<void()> release) {
  const std::scoped_lock lock(mutex_);
  releases_.push_back(std::move(release));
}

size_t Allocator::cached_bytes() {
  const std::scoped_lock lock(mutex_);
  return cached_bytes_;
}

size_t Allocator::available_bytes() {
  const driver::ContextScope scope(context_);
  size_t free = 0;
  size_t total = 0;
  OLDFLAME_DRIVER_CALL(cuMemGetInfo_v2, &free, &total);
  if (const auto room = account_.room()) free = std::min(free, static_cast<size_t>(*room));
  return free + cached_bytes();
}

}  // namespace oldflame::runtime
