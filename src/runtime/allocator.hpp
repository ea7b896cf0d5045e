// The caching allocator behind Buffer. Freeing card memory stalls the whole card, so blocks are
// kept and handed out again in stream order.
#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "driver/handles.hpp"
#include "runtime/stream.hpp"

namespace oldflame::sharing {
class Account;
}

namespace oldflame::runtime {

class Pool;

// One allocation of the driver's, which has been added to the account.
struct Block {
  Block(driver::OwnedMemory owned, size_t size, sharing::Account& charged);
  ~Block();

  driver::OwnedMemory memory;
  size_t bytes;
  sharing::Account& account;
  const Stream* last_stream = nullptr;
  std::optional<Event> last_use;
  std::optional<std::weak_ptr<Pool>> pool;  // once a capture has taken it
};

// The memory of captures. Their replays write to every block that they have used, so one that is
// given back serves only later captures of the same pool. Thread-safe.
class Pool {
 public:
  explicit Pool(Device& device) : device_(device) {}
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  // Its blocks go back to the driver: the idle ones now, and the others as they are dropped.
  ~Pool();

  // Of all its blocks, idle or not.
  size_t bytes() const { return bytes_; }

 private:
  friend class Allocator;

  // The smallest idle block in this range of sizes, or null.
  std::unique_ptr<Block> take(size_t least, size_t most);
  void keep(std::unique_ptr<Block> block);

  Device& device_;
  std::atomic<size_t> bytes_ = 0;
  std::mutex mutex_;
  std::multimap<size_t, std::unique_ptr<Block>> idle_;
};

class Allocator {
 public:
  Allocator(cuda::Context context, const DeviceInfo& card, sharing::Account& account);

  // Asks the driver. If the card or the cap is full, empties the cache and asks again, then throws
  // OutOfMemory.
  std::unique_ptr<Block> allocate(size_t bytes);
  // A cached block that is safe for new work on `stream`, or else a new one. While the stream is
  // capturing, the block is its pool's.
  std::unique_ptr<Block> take(const Stream& stream, size_t bytes);
  void give_back(Stream& stream, std::unique_ptr<Block> block);
  void empty_cache();
  // For a host that keeps memory which it can do without. `release` is the last resort of
  // allocate(), in any thread. Both it and what it uses must last for the process.
  void on_shortage(std::function<void()> release);

  size_t cached_bytes();
  size_t available_bytes();
  // Of the blocks that lie idle in pools.
  size_t pooled_bytes() const { return pooled_bytes_; }

 private:
  friend class Pool;

  std::unique_ptr<Block> take_cached(const Stream& stream, size_t bytes);
  std::unique_ptr<Block> take_pooled(const Stream& stream, const std::shared_ptr<Pool>& pool,
                                     size_t bytes);
  // Null if there is no room.
  std::unique_ptr<Block> try_to_allocate(size_t bytes);

  cuda::Context context_;
  const DeviceInfo& card_;
  sharing::Account& account_;
  std::mutex mutex_;
  std::multimap<size_t, std::unique_ptr<Block>> cache_;
  size_t cached_bytes_ = 0;
  std::atomic<size_t> pooled_bytes_ = 0;
  std::vector<std::function<void()>> releases_;
};

}  // namespace oldflame::runtime
