// Reductions over a team: the threads that share a line, from part of a warp to a whole block.
#pragma once

#include "chunk.cuh"

namespace oldflame::kernels {

// Every thread of the block takes part in each reduction, and gets its own team's result.
class Team {
 public:
  DEVICE Team(TeamShape shape, uint32_t block) : shape_(shape) {
    const uint32_t thread = thread_index();
    lane = thread >> shape.low & (lanes() - 1);
    number = block * (block_threads() >> shape.lanes_log2) + (thread & ((1U << shape.low) - 1)) +
             (thread >> (shape.low + shape.lanes_log2) << shape.low);
  }

  DEVICE uint32_t lanes() const { return 1U << shape_.lanes_log2; }
  // How many of the items from `first` to `end` fall to this thread.
  DEVICE int32_t share(uint32_t first, uint32_t end) const {
    return static_cast<int32_t>(end - first - lane + lanes() - 1) >> shape_.lanes_log2;
  }

  template <typename T>
  DEVICE T sum(T value) const {
    return reduce(value, [](T a, T b) INLINED { return a + b; });
  }
  template <typename T>
  DEVICE T greatest(T value) const {
    return reduce(value, [](T a, T b) INLINED { return greater(a, b); });
  }

  uint32_t lane, number;

 private:
  template <typename T>
  static DEVICE T* exchange() {
    static SHARED T values[kMaxTeamThreads];
    return values;
  }

  template <typename T, typename Join>
  DEVICE T reduce(T value, Join join) const {
    const uint32_t end = lanes() << shape_.low;
    uint32_t step = 1U << shape_.low;
    NO_UNROLL for (; step < min<uint32_t>(end, kWarpSize); step *= 2) {
      value = join(value, shuffle_xor<T>(value, static_cast<int>(step)));
    }
    if (step == end) return value;
    T* const values = exchange<T>();
    values[thread_index()] = value;
    sync_block();
    const uint32_t first = thread_index() & ~(end - step);
    value = values[first];
    NO_UNROLL for (uint32_t i = step; i < end; i += step)
      value = join(value, values[first + i]);
    sync_block();
    return value;
  }

  TeamShape shape_;
};

// A team's passes over its line. A line of one chunk to a thread is read only once.
template <typename T, int kWidth>
class LineTeam : public Team {
 public:
  static constexpr int kItems = chunk_items(sizeof(T) == 8, kWidth > 1);
  using Values = Chunk<T, kWidth, kItems>;

  DEVICE LineTeam(const LineWalk& walk, uint32_t first_block)
      : Team(walk.team, block_index(first_block)),
        present(number < walk.lines),
        rereads(walk.items > kItems * lanes()),
        items_(present ? walk.items : 0) {}

  DEVICE Vector line_of(const Lines& lines) const {
    return {lines.first.at(number), lines.first.type};
  }

  // Calls visit(run) for each of this thread's chunks; `run` counts items.
  template <typename Visit>
  DEVICE void pass(Visit visit) const {
    NO_UNROLL for (uint32_t first = 0; first < items_; first += kItems * lanes()) {
      visit(Run{first + lane, lanes(), share(first, items_)});
    }
  }

  static DEVICE Run in_elements(Run run, uint32_t step = kWidth) {
    if (kWidth > 1) step = kWidth;
    return {run.first * step, run.step * step, run.count};
  }

  const bool present, rereads;

 private:
  uint32_t items_;
};

}  // namespace oldflame::kernels
