// Parameters of the rank-counting argsort, the bitonic sort and its merge passes.
#pragma once

#include "../common/ordering.hpp"

namespace oldflame::kernels {

inline constexpr int kMaxArgsortThreads = 256;

// The entries that a block sorts, and that it merges.
inline constexpr int kTileEntries = 2048;
inline constexpr int kTileThreads = 512;
inline constexpr int kMergeEntries = 1024;
inline constexpr int kMergeThreads = 256;

// One pass. It turns rows of `count` entries, each a key and an index, into rows of `out_count`
// that are sorted in runs of `kept`.
struct SortPassParams {
  Ordering order;
  Operand rows, values, indices;  // by row
  int64_t step = 0, value_step = 0, index_step = 0;
  Address from = 0;  // 0 in the first pass, which reads the tensor
  Address to = 0;    // 0 in the last, which writes the outputs
  uint32_t bytes = 0, row_count = 0, count = 0, out_count = 0, kept = 0;
  Divisor row_runs;  // in the output; to count ranks, the blocks of a row
  // To sort tiles: the base-2 logarithms of a block's entries, of a tile's, and of those to keep.
  uint32_t block_bits = 0, tile_bits = 0, kept_bits = 0;
  // To merge: the length of the input's runs, and the blocks for each pair.
  uint32_t run = 0;
  Divisor pair_blocks;
};

}  // namespace oldflame::kernels
