// Adds to each row the bias of its expert (ggml's ADD_ID). A thread takes an element.
#include "../common/primitives.cuh"
#include "add_expert_bias.hpp"

namespace oldflame::kernels {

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
