// The card memory of intermediate values. Runs take turns on a card and leave the arena wholly
// free, and its addresses last, so all sessions and all of their recordings share it.
#pragma once

#include <deque>
#include <map>
#include <mutex>

#include "common/card.hpp"
#include "onnxruntime/value.hpp"
#include "runtime/buffer.hpp"

namespace oldflame::onnx {

// One session's use of its card, which gpu_mem_limit bounds.
class Allowance {
 public:
  explicit Allowance(size_t limit) : limit_(limit) {}

  // Counts weights against the limit, until the result dies. Throws runtime::OutOfMemory.
  std::shared_ptr<void> set_aside(size_t bytes);

 private:
  friend class Arena;

  // Oldflame's Python says "no limit" with the largest signed number.
  bool is_limited() const { return limit_ < PTRDIFF_MAX; }
  void require_room(size_t in_arena, size_t more) const;

  size_t limit_;
  std::shared_ptr<size_t> weights_ = std::make_shared<size_t>();  // they may outlive it
  size_t need_ = 0;  // the most of the arena that a run has taken
};

// It grows by chunks within a run. Between runs it settles to one block of the largest need.
class Arena {
 public:
  struct Place {
    DevicePtr address;
    size_t packed;  // the offset that it would have in one block
    size_t bytes;
  };

  // A session's run. The card has finished with the arena, and nothing is placed, when it ends.
  class Turn {
   public:
    Turn(Arena& arena, Allowance& session);
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn();

   private:
    Arena& arena_;
    std::scoped_lock<std::recursive_mutex> lock_;
  };

  explicit Arena(hosts::Card& card) : card_(card) {}

  // These three wait for a run in another thread. Each may void all recordings.
  // Gives all back to the driver, and the session starts from nothing again.
  void shrink(Allowance& session);
  // For a session that ends.
  void forget(Allowance& session);
  // For whoever finds the card full. It does nothing within the caller's own turn.
  void release_if_idle();

  // The rest is for the holder of a turn.

  // Gives `storage` an address until it dies. A size that depends on data is rounded up, so that
  // later values mostly keep their places. Throws runtime::OutOfMemory.
  void place(Storage& storage, bool size_varies = false);
  // For a replay, which finds the arena as its recording did.
  void occupy(Storage& storage, const Place& place);
  void raise_peak(size_t bytes) { peak_ = std::max(peak_, bytes); }

  // Null if it lies elsewhere.
  const Place* place_of(const Storage& storage) const;
  // Equal for two moments if the same places are taken.
  Ints state() const;
  size_t bytes() const { return bytes_; }
  // Of this turn, in one block.
  size_t peak() const { return peak_; }
  // Whether it holds much more than this turn has needed so far.
  bool has_excess() const;
  // Recordings of an earlier one are void.
  int generation() const { return generation_; }

 private:
  DevicePtr find_room(size_t bytes);
  DevicePtr add_chunk(size_t bytes);
  void trim();
  void release();

  hosts::Card& card_;
  std::recursive_mutex mutex_;
  std::deque<runtime::Buffer> chunks_;
  size_t bytes_ = 0;
  int generation_ = 0;
  std::vector<const Allowance*> sessions_;  // those that have run

  Allowance* holder_ = nullptr;
  std::map<uint64_t, Place> by_address_, by_packed_;
  size_t peak_ = 0;
};

}  // namespace oldflame::onnx
