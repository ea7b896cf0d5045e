// The row lookup of gathers and scatters.
#pragma once

#include "../common/block_sizes.hpp"
#include "../common/primitives.cuh"
#include "copy.hpp"

namespace oldflame::kernels {

// The table row that an item belongs to: 0 without indices, and negative if outside the table.
DEVICE int64_t row_index(const CopyParams& p, uint32_t item) {
  if (p.indices.data == 0) return 0;
  const Address address = p.indices.at(p.row_items.quotient(item));
  const int64_t index =
      p.indices.type == DType::kI64 ? load<int64_t>(address) : load<int32_t>(address);
  return index < p.table_rows ? index : -1;
}

// What a thread moves, or so many threads together.
struct Item {
  DEVICE Item(const CopyParams& p, uint32_t first_block, uint32_t threads = 1)
      : index(grid_thread_index(first_block) / threads) {
    if (index >= p.count) return;
    const int64_t row = row_index(p, index);
    reads = row >= 0;
    writes = reads || p.zero_bad_rows;
    in_offset = row * p.in_step;
    out = p.out.at(index) + row * p.out_step;
  }

  uint32_t index;
  bool reads = false;
  bool writes = false;
  int64_t in_offset = 0;
  Address out = 0;
};

}  // namespace oldflame::kernels
