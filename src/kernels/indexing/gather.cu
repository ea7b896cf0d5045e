// Checking indices, reading through them, and making them.
#include "../common/numbers.cuh"
#include "gather_scatter.cuh"

namespace oldflame::kernels {

KERNEL(kPointwiseThreads, 4) check_indices(IndexCheckParams p, uint32_t first_block) {
  const uint32_t i = grid_thread_index(first_block);
  if (i >= p.count) return;
  int64_t index = load_index(p.index.indices.type, p.index.indices.at(i));
  if ((p.ignores && index == p.index.ignored) || resolve(p.index, index)) return;
  asm volatile("red.global.max.u32 [%0], %1;" ::"l"(p.verdict), "r"(~i) : "memory");
}

KERNEL(kPointwiseThreads, 8) gather(GatherScatterParams p, uint32_t first_block) {
  const uint32_t i = grid_thread_index(first_block);
  if (i >= p.count) return;
  const Address place = place_of(p, i);
  store_item(p.item_bytes, p.array.at(i),
             place == kNowhere ? item_of(0) : load_item(p.item_bytes, place));
}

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
