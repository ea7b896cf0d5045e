// What reductions and scans share: how threads divide the rows, load them and join their results.
#pragma once

#include "sum_norm_argmax.cuh"

namespace oldflame::kernels {

// A thread's share of the work.
struct Seat {
  uint32_t tile, split;  // of the block
  uint32_t row, lane, lanes;
  uint32_t begin, end;  // of the block's chunk
  bool has_row;

  static DEVICE Seat of(const ReduceParams& p, uint32_t first_block) {
    Seat seat;
    seat.tile = block_index(first_block);
    seat.split = p.splits.take(seat.tile);
    seat.lanes = 1U << p.lane_bits;
    seat.lane = thread_index() >> p.lane_shift & (seat.lanes - 1);
    seat.row = seat.tile * (block_threads() >> p.lane_bits) +
               (thread_index() >> (p.lane_shift + p.lane_bits)) +
               (thread_index() & ((1U << p.lane_shift) - 1));
    seat.has_row = seat.row < p.row_count;
    seat.begin = seat.split * p.chunk;
    seat.end = min(seat.begin + p.chunk, p.length);
    return seat;
  }

  DEVICE Address partial(const ReduceParams& p, uint32_t of_split) const {
    return p.partials + (row * p.splits.value + of_split) * kPartialBytes;
  }
};

template <typename T>
using BatchOf = T __attribute__((ext_vector_type(kReduceBatch)));

// Elements first, first + step and so on. Those from `end` on repeat an earlier one.
template <typename Reducer, typename Bits = typename Reducer::Bits>
DEVICE BatchOf<Bits> load_batch(const ReduceParams& p, Address row, uint32_t first, uint32_t step,
                                uint32_t end) {
  const uint32_t bytes = Reducer::kBytes != 0 ? Reducer::kBytes : p.rule.in_bytes;
  Address at[kReduceBatch] = {row + p.along.at(first)};
  BatchOf<Bits> batch;
  if (p.whole_loads) {
    with_size<Bits>(bytes, [&]<typename Unsigned>() {
      batch = __builtin_convertvector(load<BatchOf<Unsigned>>(at[0]), BatchOf<Bits>);
    });
    return batch;
  }
  UNROLL for (int k = 1; k < kReduceBatch; ++k) {
    at[k] = at[k - 1] + (first + k * step < end ? step * p.along.outer_stride : 0);
  }
  if (p.along.inner_axes != 0) {
    UNROLL for (int k = 1; k < kReduceBatch; ++k) {
      at[k] = row + p.along.at(min(first + k * step, end - 1));
    }
  }
  with_size<Bits>(bytes, [&]<typename Unsigned>() {
    UNROLL for (int k = 0; k < kReduceBatch; ++k)
      batch[k] = load<Unsigned>(at[k]);
  });
  return batch;
}

template <typename State>
struct WordsOf {
  static constexpr int kCount = sizeof(State) / 4;
  uint32_t word[kCount];
};

template <typename State>
DEVICE State shuffle_state(State state, int lanes) {
  auto words = bit_cast<WordsOf<State>>(state);
  UNROLL for (uint32_t& word : words.word)
    word = shuffle_xor(word, lanes);
  return bit_cast<State>(words);
}

template <typename State>
DEVICE void store_partial(Address address, State state) {
  const auto words = bit_cast<WordsOf<State>>(state);
  UNROLL for (int i = 0; i < words.kCount; ++i)
    store(address + 4 * i, words.word[i]);
}

// This lane's share of the first `count` partial results of its row, read past the L1 cache.
template <typename Reducer, typename State = typename Reducer::State>
DEVICE State merge_partials(const ReduceParams& p, const Seat& seat, uint32_t count) {
  State state = Reducer::none(p.rule);
  NO_UNROLL for (uint32_t split = seat.lane; seat.has_row && split < count; split += seat.lanes) {
    WordsOf<State> words;
    UNROLL for (int i = 0; i < words.kCount; ++i) {
      words.word[i] = load_word_from_other_blocks(seat.partial(p, split) + 4 * i);
    }
    state = Reducer::merge(p.rule, state, bit_cast<State>(words));
  }
  return state;
}

template <typename State>
struct Joined {
  State before, whole;  // of the lanes ahead of this one, and of all the row's lanes
};

// Every thread of the block takes part.
template <typename Reducer, typename State = typename Reducer::State>
DEVICE Joined<State> join_lanes(const ReduceParams& p, State own) {
  static SHARED State of_threads[kReduceThreads];
  const uint32_t end = 1U << (p.lane_shift + p.lane_bits);
  Joined<State> warp = {Reducer::none(p.rule), own};
  uint32_t step = 1U << p.lane_shift;
  NO_UNROLL for (; step < min<uint32_t>(end, kWarpSize); step *= 2) {
    const State other = shuffle_state(warp.whole, static_cast<int>(step));
    if ((thread_index() & step) != 0) warp.before = Reducer::merge(p.rule, other, warp.before);
    warp.whole = Reducer::merge(p.rule, warp.whole, other);
  }
  if (step >= end) return warp;

  of_threads[thread_index()] = warp.whole;
  sync_block();
  const uint32_t first = thread_index() & ~(end - step);
  Joined<State> block = {Reducer::none(p.rule), of_threads[first]};
  NO_UNROLL for (uint32_t offset = step; offset < end; offset += step) {
    if (first + offset == thread_index()) block.before = block.whole;
    block.whole = Reducer::merge(p.rule, block.whole, of_threads[first + offset]);
  }
  sync_block();
  return {Reducer::merge(p.rule, block.before, warp.before), block.whole};
}

}  // namespace oldflame::kernels
