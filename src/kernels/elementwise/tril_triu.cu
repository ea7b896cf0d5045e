// tril, triu and other bands of a matrix. A thread takes an element of the output.
#include "../common/elements.cuh"
#include "tril_triu.hpp"

namespace oldflame::kernels {

KERNEL(kPointwiseThreads, 4) tril_triu(TrilTriuParams p, uint32_t first_block) {
  const uint32_t i = grid_thread_index(first_block);
  if (i >= p.count) return;
  uint32_t rest = i;
  const uint32_t column = p.columns.take(rest);
  const auto diagonal = static_cast<int32_t>(column - p.rows.take(rest));
  const bool inside = diagonal >= p.lowest && diagonal <= p.highest;
  store_element(p.out.type, p.out.at(i), inside ? load_element(p.in.type, p.in.at(i)) : p.outside);
}

}  // namespace oldflame::kernels
