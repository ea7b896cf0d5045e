// Sort and top-k of rows of any length: a bitonic sort of tiles, then merge-path passes. Entries
// never compare equal, since their indices differ, so the order is stable.
#include "../common/bits.cuh"
#include "sort.hpp"

namespace oldflame::kernels {

template <typename Key>
using StoredEntry = Either<sizeof(Key) == 4, Word2, Word4>;

template <typename Key>
DEVICE Entry<Key> load_entry(Address entries, uint32_t i) {
  return bit_cast<Entry<Key>>(load<StoredEntry<Key>>(entries + uint64_t{i} * sizeof(Entry<Key>)));
}

template <typename Key>
DEVICE Key load_sorted_bits(const SortPassParams& p, uint32_t row, uint32_t i) {
  return load_bits<Key>(sizeof(Key) == 8 ? 8 : p.bytes, p.rows.at(row) + i * p.step);
}

template <typename Key>
DEVICE void emit(const SortPassParams& p, uint32_t row, uint32_t place, Entry<Key> entry) {
  if (p.to != 0) {
    return store(p.to + uint64_t{row * p.out_count + place} * sizeof(entry),
                 bit_cast<StoredEntry<Key>>(entry));
  }
  const auto index = static_cast<uint32_t>(entry.tag);
  if (p.indices.data != 0) {
    store_index(p.indices.type, p.indices.at(row) + place * p.index_step, index);
  }
  if (p.values.data != 0) {
    store_bits(sizeof(Key) == 8 ? 8 : p.bytes, p.values.at(row) + place * p.value_step,
               load_sorted_bits<Key>(p, row, index));
  }
}

// Once runs are as long as is to be kept, each round drops the greater half of every pair of them.
template <typename Key>
DEVICE void run_network(const SortPassParams& p, StoredEntry<Key>* entries) {
  NO_UNROLL for (uint32_t size_bits = 1; size_bits <= p.tile_bits; ++size_bits) {
    const uint32_t run_bits = min(size_bits - 1, p.kept_bits);
    const uint32_t run = 1U << run_bits;
    NO_UNROLL for (uint32_t gap = run; gap > 0; gap /= 2) {
      // The first step meets the second run backwards, which leaves two bitonic halves.
      const bool mirrored = gap == run;
      const uint32_t pair_bits = mirrored ? run_bits : min(size_bits, p.kept_bits) - 1;
      const uint32_t pairs = 1U << (p.block_bits - size_bits + pair_bits);
      const uint32_t partner = mirrored ? 1U << (size_bits - 1) | (run - 1) : gap;
      NO_UNROLL for (uint32_t pair = thread_index(); pair < pairs; pair += block_threads()) {
        const uint32_t j = pair & ((1U << pair_bits) - 1);
        const uint32_t low = (pair >> pair_bits << size_bits) + 2 * j - (j & (gap - 1));
        const auto a = entries[low];
        const auto b = entries[low ^ partner];
        if (bit_cast<Entry<Key>>(b) < bit_cast<Entry<Key>>(a)) {
          entries[low] = b;
          entries[low ^ partner] = a;
        }
      }
      sync_block();
    }
  }
}

template <typename Key>
DEVICE void sort_tiles(const SortPassParams& p, uint32_t first_block) {
  static SHARED StoredEntry<Key> entries[kTileEntries];
  const uint32_t first_tile = block_index(first_block) << (p.block_bits - p.tile_bits);
  const uint32_t in_tile = (1U << p.tile_bits) - 1;
  NO_UNROLL for (uint32_t e = thread_index(); e >> p.block_bits == 0; e += block_threads()) {
    uint32_t row = first_tile + (e >> p.tile_bits);
    const uint32_t i = (p.row_runs.take(row) << p.tile_bits) + (e & in_tile);
    Entry<Key> entry = {~Key{0}, ~Key{0}};
    if (row < p.row_count && i < p.count) {
      entry = p.from != 0 ? load_entry<Key>(p.from, row * p.count + i)
                          : Entry<Key>{i, p.order.key_of(load_sorted_bits<Key>(p, row, i))};
    }
    entries[e] = bit_cast<StoredEntry<Key>>(entry);
  }
  sync_block();
  run_network<Key>(p, entries);
  NO_UNROLL for (uint32_t e = thread_index(); e >> p.block_bits == 0; e += block_threads()) {
    uint32_t row = first_tile + (e >> p.tile_bits);
    const uint32_t place = p.row_runs.take(row) * p.kept + (e & in_tile);
    if (row < p.row_count && (e & in_tile) < p.kept && place < p.out_count) {
      emit(p, row, place, bit_cast<Entry<Key>>(entries[e]));
    }
  }
}

// Two sorted runs, as indices of entries.
struct RunPair {
  uint32_t a, a_count, b, b_count;
};

// How many of the pair's least `count` entries are in its first run. A warp tries 32 at a time.
template <typename Key>
DEVICE uint32_t share_of_first(Address entries, const RunPair& pair, uint32_t count) {
  uint32_t low = count - min(count, pair.b_count);
  uint32_t high = min(count, pair.a_count);
  while (low < high) {
    const uint32_t step = (high - low + kWarpSize - 1) / kWarpSize;
    const uint32_t i = low + (thread_index() % kWarpSize + 1) * step - 1;
    const bool taken = i < high && load_entry<Key>(entries, pair.a + i) <
                                       load_entry<Key>(entries, pair.b + count - 1 - i);
    low += __builtin_popcount(lanes_where(taken)) * step;
    high = min(high, low + step - 1);
  }
  return low;
}

// A block writes a stretch of one pair's output. Each entry finds its rank in the other run.
template <typename Key>
DEVICE void merge_runs(const SortPassParams& p, uint32_t first_block) {
  static SHARED StoredEntry<Key> entries[kMergeEntries];
  static SHARED uint32_t shares[2];
  uint32_t row = block_index(first_block);
  const uint32_t begin = p.pair_blocks.take(row) * kMergeEntries;
  const uint32_t which = p.row_runs.take(row);
  const uint32_t start = 2 * which * p.run;
  const uint32_t a_count = min(p.run, p.count - start);
  const RunPair pair = {row * p.count + start, a_count, row * p.count + start + a_count,
                        min(p.run, p.count - start - a_count)};
  const uint32_t end = min(min(pair.a_count + pair.b_count, p.kept), begin + kMergeEntries);
  if (begin >= end) return;

  if (const uint32_t warp = thread_index() / kWarpSize; warp < 2) {
    const uint32_t share = share_of_first<Key>(p.from, pair, warp == 0 ? begin : end);
    if (thread_index() % kWarpSize == 0) shares[warp] = share;
  }
  sync_block();
  const uint32_t count = end - begin;
  const uint32_t from_a = shares[1] - shares[0];
  NO_UNROLL for (uint32_t e = thread_index(); e < count; e += kMergeThreads) {
    const uint32_t i = e < from_a ? pair.a + shares[0] : pair.b + begin - shares[1];
    entries[e] = bit_cast<StoredEntry<Key>>(load_entry<Key>(p.from, i + e));
  }
  sync_block();
  NO_UNROLL for (uint32_t e = thread_index(); e < count; e += kMergeThreads) {
    const auto own = bit_cast<Entry<Key>>(entries[e]);
    uint32_t low = e < from_a ? from_a : 0;
    for (uint32_t high = e < from_a ? count : from_a; low < high;) {
      const uint32_t middle = (low + high) / 2;
      const bool less = bit_cast<Entry<Key>>(entries[middle]) < own;
      low = less ? middle + 1 : low;
      high = less ? high : middle;
    }
    emit(p, row, which * p.kept + begin + e + low - from_a, own);
  }
}

KERNEL(kTileThreads, 2) bitonic_sort_32(SortPassParams p, uint32_t first_block) {
  sort_tiles<uint32_t>(p, first_block);
}
KERNEL(kTileThreads, 1) bitonic_sort_64(SortPassParams p, uint32_t first_block) {
  sort_tiles<uint64_t>(p, first_block);
}
KERNEL(kMergeThreads, 4) merge_32(SortPassParams p, uint32_t first_block) {
  merge_runs<uint32_t>(p, first_block);
}
KERNEL(kMergeThreads, 3) merge_64(SortPassParams p, uint32_t first_block) {
  merge_runs<uint64_t>(p, first_block);
}

}  // namespace oldflame::kernels
