// Ramps, padding, bands of matrices and looked-up biases. A thread takes an element of the output.
#include "../common/elements.cuh"
#include "arange.hpp"

namespace oldflame::kernels {

KERNEL(kPointwiseThreads, 4) arange(ArangeParams p, uint32_t first_block) {
  const uint32_t i = grid_thread_index(first_block);
  if (i >= p.count) return;
  store_element(p.out.type, p.out.at(i), fma(static_cast<float>(i), p.step, p.first));
}

KERNEL(kPointwiseThreads, 4) tril_triu(TrilTriuParams p, uint32_t first_block) {
  const uint32_t i = grid_thread_index(first_block);
  if (i >= p.count) return;
  uint32_t rest = i;
  const uint32_t column = p.columns.take(rest);
  const auto diagonal = static_cast<int32_t>(column - p.rows.take(rest));
  const bool inside = diagonal >= p.lowest && diagonal <= p.highest;
  store_element(p.out.type, p.out.at(i), inside ? load_element(p.in.type, p.in.at(i)) : p.outside);
}

KERNEL(kPointwiseThreads, 4) add_expert_bias(AddExpertBiasParams p, uint32_t first_block) {
  const uint32_t i = grid_thread_index(first_block);
  if (i >= p.count) return;
  uint32_t row = i;
  const uint32_t column = p.length.take(row);
  const auto index = load<uint32_t>(p.indices.at(row));
  float value = load<float>(p.in.at(i));
  if (index < p.table_rows) value += load<float>(p.table + index * p.table_stride + 4ULL * column);
  store(p.out.at(i), value);
}

}  // namespace oldflame::kernels
