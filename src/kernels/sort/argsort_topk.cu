// Argsort and top-k of short rows, by counting ranks.
#include "../common/elements.cuh"
#include "argsort_topk.hpp"

namespace oldflame::kernels {

// Above every element's key.
inline constexpr uint32_t kNoKey = 0xFFFFFFFF;

// Keys order all floats, NaN too, so that a row's ranks are always a permutation.
DEVICE uint32_t key_at(const ArgsortParams& p, uint32_t row, uint32_t i) {
  if (i >= p.length) return kNoKey;
  const float value = load_element(p.in.type, p.in.at(row * p.length + i));
  if (__builtin_isnan(value)) return kNoKey - 1;
  const uint32_t bits = value == 0 ? 0 : as_word(p.descending ? -value : value);
  return bits >> 31 != 0 ? ~bits : bits | 1U << 31;
}

// A thread counts the elements that go before its own. For the few hundred experts of a router,
// that takes two barriers where a sorting network takes dozens.
KERNEL(kMaxArgsortThreads, 4) argsort_topk(ArgsortParams p, uint32_t first_block) {
  static SHARED uint32_t keys[kMaxArgsortThreads];
  uint32_t row = block_index(first_block);
  const uint32_t own = p.row_blocks.take(row) * block_threads() + thread_index();
  const uint32_t own_key = key_at(p, row, own);
  uint32_t rank = 0;
  NO_UNROLL for (uint32_t first = 0; first < p.length; first += block_threads()) {
    keys[thread_index()] = key_at(p, row, first + thread_index());
    sync_block();
    const uint32_t count = min(p.length - first, block_threads());
    NO_UNROLL for (uint32_t i = 0; i < count; i += 4) {
      const Word4 others = vector_at<Word4>(keys[i]);
      UNROLL for (int e = 0; e < 4; ++e) {
        rank += uint32_t{others[e] < own_key + uint32_t{first + i + e < own}};
      }
    }
    sync_block();
  }
  if (own < p.length && rank < p.kept) store(p.out.at(row * p.kept + rank), own);
}

}  // namespace oldflame::kernels
