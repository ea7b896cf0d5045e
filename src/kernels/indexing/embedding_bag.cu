// embedding_bag: the sum, mean or maximum of each bag of a table's rows.
#include "../common/bits.cuh"
#include "../common/numbers.cuh"
#include "embedding_bag.hpp"

namespace oldflame::kernels {

// Where a bag starts, held within the indices.
DEVICE uint32_t bag_start(const EmbeddingBagParams& p, uint32_t bag) {
  if (bag >= p.offset_count) return p.index_count;
  const int64_t offset = load_index(p.offsets.type, p.offsets.at(bag));
  return min<int64_t>(max<int64_t>(offset, 0), p.index_count);
}

template <typename T>
DEVICE void pool_bags(const EmbeddingBagParams& p, uint32_t first_block) {
  const uint32_t i = grid_thread_index(first_block);
  uint32_t bag = i;
  const uint32_t column = p.columns.take(bag);
  if (bag >= p.bags) return;
  const Address table = p.table_columns.at(column);
  const uint32_t end = bag_start(p, bag + 1);
  T pooled = 0;
  int64_t winner = 0;
  uint32_t size = 0;
  NO_UNROLL for (uint32_t k = bag_start(p, bag); k < end; ++k) {
    const int64_t row = load_index(p.indices.type, p.indices.data + k * p.indices.outer_stride);
    if (row < 0 || row >= p.table_rows || row == p.skipped) continue;
    T x = load_real<T>(p.out.type, table + row * p.row_stride);
    if (p.weights.data != 0) {
      x *= load_real<T>(p.out.type, p.weights.data + k * p.weights.outer_stride);
    }
    if (!p.max) {
      pooled += x;
    } else if (size == 0 || x > pooled) {
      pooled = x;
      winner = row;
    }
    ++size;
  }
  store_real(p.out.type, p.out.at(i), p.mean && size > 0 ? pooled / static_cast<T>(size) : pooled);
  if (p.winners.data != 0) store_index(p.indices.type, p.winners.at(i), winner);
  if (column == 0) store_index(p.indices.type, p.sizes.at(bag), size);
}

KERNEL(kPointwiseThreads, 4) embedding_bag_float(EmbeddingBagParams p, uint32_t first_block) {
  pool_bags<float>(p, first_block);
}
KERNEL(kPointwiseThreads, 4) embedding_bag_double(EmbeddingBagParams p, uint32_t first_block) {
  pool_bags<double>(p, first_block);
}

}  // namespace oldflame::kernels
