// gather, index_select and embedding, and the bounds check of their indices.
#include "../common/numbers.cuh"
#include "gather_scatter.cuh"

namespace oldflame::kernels {

KERNEL(kPointwiseThreads, 4) check_indices(IndexCheckParams p, uint32_t first_block) {
  const uint32_t i = grid_thread_index(first_block);
  if (i >= p.count) return;
  int64_t index = load_index(p.index.indices.type, p.index.indices.at(i));
  if ((p.ignores && index == p.index.ignored) || resolve(p.index, index)) return;
  atomic_max(p.verdict, ~i);
}

KERNEL(kPointwiseThreads, 4) report_bad_index(IndexReportParams p, uint32_t first_block) {
  const uint32_t i = grid_thread_index(first_block);
  if (i >= p.count) return;
  const int64_t given = load_index(p.index.indices.type, p.index.indices.at(i));
  if (given == p.index.ignored && given != INT64_MIN) return;
  if (int64_t index = given; !resolve(p.index, index)) report_index(p.index, given);
}

KERNEL(kPointwiseThreads, 8) gather(GatherScatterParams p, uint32_t first_block) {
  const uint32_t i = grid_thread_index(first_block);
  if (i >= p.count) return;
  const Address place = place_of(p, i);
  store_item(p.item_bytes, p.array.at(i),
             place == kNowhere ? item_of(0) : load_item(p.item_bytes, place));
}

}  // namespace oldflame::kernels
