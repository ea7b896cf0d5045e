// searchsorted, bucketize and isin. A thread looks up one value.
#include "../common/bits.cuh"
#include "searchsorted.hpp"

namespace oldflame::kernels {

KERNEL(kPointwiseThreads, 4) searchsorted(SearchSortedParams p, uint32_t first_block) {
  const uint32_t i = grid_thread_index(first_block);
  if (i >= p.count) return;
  const Address row = p.rows.at(i);
  const uint64_t key = p.order.key_of(load_bits<uint64_t>(p.bytes, p.values.at(i)));
  uint32_t low = p.order.infinity != 0 && key == p.order.nan_key ? p.length : 0;
  bool found = false;
  for (uint32_t high = p.length; low < high;) {
    const uint32_t middle = p.unsorted ? low : (low + high) / 2;
    const uint64_t other = p.order.key_of(load_bits<uint64_t>(p.bytes, row + middle * p.step));
    found |= other == key;
    const bool onward = p.unsorted || other < key || (p.above && other == key);
    low = onward ? middle + 1 : low;
    high = onward ? high : middle;
  }
  store_bits<uint64_t>(p.out_bytes, p.out.at(i), p.member ? found != p.invert : low);
}

}  // namespace oldflame::kernels
