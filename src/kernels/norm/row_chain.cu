// A row chain in a launch of its own, with a block for each row.
#include "row_chain.cuh"

#include "../common/block_sizes.hpp"

namespace oldflame::kernels {

KERNEL(kMaxRowThreads, 1) row_chain(RowChain chain, uint32_t first_block) {
  run_row_chain<1>(chain, block_index(first_block));
}

}  // namespace oldflame::kernels
