// Argsort and top-k of short rows of floats, by counting ranks.
#include "../common/bits.cuh"
#include "sort.hpp"

namespace oldflame::kernels {

// Above every element's key.
inline constexpr uint32_t kNoKey = 0xFFFFFFFF;

// Only NaN can have the greatest key, so lowering that one leaves the order as it is.
DEVICE uint32_t key_at(const SortPassParams& p, Address row, uint32_t i) {
  if (i >= p.count) return kNoKey;
  return min(p.order.key_of(load_bits<uint32_t>(p.bytes, row + i * p.step)), kNoKey - 1);
}

// A thread counts the elements that go before its own. For the few hundred experts of a router,
// that takes two barriers where a sorting network takes dozens.
KERNEL(kMaxArgsortThreads, 4) argsort_topk(SortPassParams p, uint32_t first_block) {
  static SHARED uint32_t keys[kMaxArgsortThreads];
  uint32_t row = block_index(first_block);
  const uint32_t own = p.row_runs.take(row) * block_threads() + thread_index();
  const Address in = p.rows.at(row);
  const uint32_t own_key = key_at(p, in, own);
  uint32_t rank = 0;
  NO_UNROLL for (uint32_t first = 0; first < p.count; first += block_threads()) {
    keys[thread_index()] = key_at(p, in, first + thread_index());
    sync_block();
    const uint32_t count = min(p.count - first, block_threads());
    NO_UNROLL for (uint32_t i = 0; i < count; i += 4) {
      const Word4 others = vector_at<Word4>(keys[i]);
      UNROLL for (int e = 0; e < 4; ++e) {
        rank += uint32_t{others[e] < own_key + uint32_t{first + i + e < own}};
      }
    }
    sync_block();
  }
  if (own < p.count && rank < p.kept) {
    store_index(p.indices.type, p.indices.at(row) + rank * p.index_step, own);
  }
}

}  // namespace oldflame::kernels
