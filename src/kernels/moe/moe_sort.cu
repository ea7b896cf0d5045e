// Groups the tokens (columns) of a mixture of experts (MoE) by their chosen experts, into tiles of
// one expert each.
#include "../common/primitives.cuh"
#include "moe_sort.hpp"

namespace oldflame::kernels {

// One block does it all. The order within an expert is left to chance, and changes no result.
KERNEL(kMoeSortThreads, 1) moe_sort(MoeSortParams p, uint32_t /*first_block*/) {
  static SHARED int32_t counts[kMaxExperts];
  static SHARED int32_t next_places[kMaxExperts];
  const auto for_each = [](uint32_t count, auto work) INLINED {
    NO_UNROLL for (uint32_t i = thread_index(); i < count; i += kMoeSortThreads)
      work(i);
    sync_block();
  };
  const auto choice_of = [&](uint32_t column) {
    const uint32_t slot = p.slots.take(column);
    return fetch1(p.choices.at(slot, column));
  };
  const auto tiles_of = [&](uint32_t expert) {
    return (counts[expert] + (1U << p.tile_columns_log2) - 1) >> p.tile_columns_log2;
  };

  for_each(p.experts, [&](uint32_t expert) { counts[expert] = 0; });
  for_each(p.tiles, [&](uint32_t tile) { store(p.tile_choices + 4 * tile, kIdleTile); });
  for_each(p.tiles << p.tile_columns_log2,
           [&](uint32_t place) { store(p.columns + 4 * place, ~0U); });
  for_each(p.count, [&](uint32_t column) {
    if (const uint32_t expert = choice_of(column); expert < p.experts) count_up(counts[expert]);
  });
  for_each(p.experts, [&](uint32_t expert) {
    uint32_t first = 0;
    for (uint32_t earlier = 0; earlier < expert; ++earlier) first += tiles_of(earlier);
    next_places[expert] = static_cast<int32_t>(first << p.tile_columns_log2);
    NO_UNROLL for (uint32_t i = 0; i < tiles_of(expert); ++i)
      store(p.tile_choices + 4 * (first + i), expert);
  });
  for_each(p.count, [&](uint32_t column) {
    if (const uint32_t expert = choice_of(column); expert < p.experts) {
      store(p.columns + 4U * count_up(next_places[expert]), column);
    } else if (static_cast<int32_t>(expert) < 0) {
      UNROLL for (const auto& [data, rows] : p.results) {
        NO_UNROLL for (uint32_t row = 0; row < rows; ++row)
          store(data + 4 * (uint64_t{column} * rows + row), 0.F);
      }
    }
  });
}

}  // namespace oldflame::kernels
