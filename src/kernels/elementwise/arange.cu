// arange and fill. A thread takes an element of the output.
#include "../common/elements.cuh"
#include "arange.hpp"

namespace oldflame::kernels {

KERNEL(kPointwiseThreads, 4) arange(ArangeParams p, uint32_t first_block) {
  const uint32_t i = grid_thread_index(first_block);
  if (i >= p.count) return;
  store_element(p.out.type, p.out.at(i), fma(static_cast<float>(i), p.step, p.first));
}

}  // namespace oldflame::kernels
