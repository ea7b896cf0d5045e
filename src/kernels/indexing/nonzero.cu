// The second pass of nonzero: writes the coordinates of each element at which a prefix sum rises.
#include "../common/primitives.cuh"
#include "nonzero.hpp"

namespace oldflame::kernels {

KERNEL(kPointwiseThreads, 4) nonzero(NonzeroParams p, uint32_t first_block) {
  uint32_t i = grid_thread_index(first_block);
  if (i >= p.count) return;
  const Address own = p.counts + uint64_t{i} * 4;
  const uint32_t before = i == 0 ? 0 : load<uint32_t>(own - 4);
  if (load<uint32_t>(own) == before || before >= p.room) return;
  NO_UNROLL for (uint32_t axis = 0; axis < p.axes; ++axis) {
    store<int64_t>(p.out + before * p.found_stride + (p.axes - 1 - axis) * p.axis_stride,
                   p.extents[axis].take(i));
  }
}

}  // namespace oldflame::kernels
