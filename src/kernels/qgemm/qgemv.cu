// Quantised GEMV (qgemv): weights of one type times 1, 2, 4 or 8 columns, for decoding. One launch
// takes up to three matrices, with an optional gate (SwiGLU or GeGLU). Between 8 and 128 threads
// share a set of rows, so short rows keep their lanes busy and small matrices still fill the card.
#include "../moe/routing.cuh"
#include "../norm/row_chain.cuh"
#include "qgemv_epilogue.cuh"
#include "qgemv_mainloop.cuh"

namespace oldflame::kernels {

// A thread's set of kRows rows, and its tile of columns.
template <int kRows>
struct Place {
  DEVICE Place(const QGemvParams& p, uint32_t block, uint32_t thread) : batch(block) {
    constexpr int kGroupSets = kGroupSize / kRows;
    lane = thread & ((1U << p.lanes_log2) - 1);
    column_tile = p.column_tiles.take(batch);
    row_tile = p.row_tiles.take(batch);
    const uint32_t set = thread >> p.lanes_log2;
    if (p.gate.out.data != 0) {
      product = set / kGroupSets;
      row_set = row_tile * kGroupSets + set % kGroupSets;
    } else {
      product =
          int{row_tile >= p.products[1].first_tile} + int{row_tile >= p.products[2].first_tile};
      row_set =
          (row_tile - p.products[product].first_tile) * (block_threads() >> p.lanes_log2) + set;
    }
  }

  uint32_t batch, column_tile, row_tile, product, row_set, lane;
};

// With kChosen, each column has its own expert. Tiles of several columns may be sorted ones.
template <int kColumns, bool kChosen>
DEVICE bool has_experts(const QGemvParams& p) {
  return kChosen || (kColumns > 1 && is_routed(p.routing));
}

// `norm_factor` is in shared memory, and is not ready before a barrier.
template <int kColumns, bool kChosen, int kRows>
DEVICE void write_results(const QGemvParams& p, const Place<kRows>& place,
                          const float (&sums)[kColumns][kRows], const float& norm_factor) {
  constexpr bool kSingle = kColumns == 1 && !kChosen;
  static SHARED float group_results[2][kColumns][kGroupSize];
  const bool gated = p.gate.out.data != 0;
  const bool normalises = kSingle && p.norm.squares != 0;
  const bool hands_over = kSingle && p.early.squares != 0;
  const uint32_t element = place.row_tile * kGroupSize + thread_index() % kGroupQuads * 4;
  Float4 norm_weight = {};
  if (hands_over) norm_weight = fetch_floats(p.early.weight + 4 * element);

  constexpr int kCount = kColumns * kRows;
  constexpr int kKept = max(kCount / 8, 1);
  float values[kCount];
  UNROLL for (int i = 0; i < kCount; ++i)
    values[i] = sums[i / kRows][i % kRows];
  uint32_t first = 0;
  bool owner = place.lane < 8;
  fold_lanes<kCount>(values, first, owner);
  fold_rest<kKept>(values, 1U << p.lanes_log2);
  float factor = 1;
  if (normalises) {
    sync_block();
    factor = norm_factor;
  }

  static_assert(kRows % kKept == 0, "a lane's results lie in one column");
  const uint32_t row = place.row_set * kRows + first % kRows;
  uint32_t column = place.column_tile * kColumns + first / kRows;
  if constexpr (kColumns > 1) column = column_at(p.routing, column);
  if (owner && column < p.columns) {
    const Product& product = p.products[place.product];
    const Address out = product.out.at(column, place.batch) + 4ULL * row;
    Address addend = product.addend.at(column, place.batch);
    bool adds = product.addend.data != 0;
    if (adds && has_experts<kColumns, kChosen>(p)) {
      const Expert expert(p.routing, place.column_tile, place.batch);
      addend = product.addend.at(expert.index, 0);
      adds = !expert.gives_zeros;
    }
    UNROLL for (int i = 0; i < kKept; ++i) {
      if (row + i >= product.rows) break;
      values[i] *= factor;
      if (adds) values[i] += load<float>(addend + 4ULL * row + 4 * i);
      if (kSingle && p.cap.outer != 0) values[i] = p.cap.outer * tanh(p.cap.inner * values[i]);
      store(out + 4 * i, values[i]);
      if (gated || hands_over) {
        group_results[place.product][kChosen ? 0 : column][row % kGroupSize + i] = values[i];
      }
    }
  }
  if (!gated && !hands_over) return;
  sync_block();
  if (gated) {
    const uint32_t tile = kChosen ? place.batch * p.columns + place.column_tile : 0;
    apply_gate<kColumns, kChosen>(p, tile, place.row_tile, group_results);
  } else if (thread_index() < kWarpSize) {
    hand_over_early(p.early, element, vector_at<Float4>(group_results[0][0][element % kGroupSize]),
                    norm_weight, thread_index() < kGroupQuads);
  }
}

template <DType kType, int kColumns, bool kChosen = false>
DEVICE void gemv(const QGemvParams& p, Address in, uint32_t first_block) {
  constexpr int kRows = gemv_rows(kTarget, kType, kColumns);
  // The other warps start on the weights meanwhile.
  static SHARED float norm_factor;
  if (kColumns == 1 && !kChosen && p.norm.squares != 0 && thread_index() < kWarpSize) {
    const float factor = factor_of(p.norm, p.depth);
    if (thread_index() == 0) norm_factor = factor;
  }

  const Place<kRows> place(p, block_index(first_block), thread_index());
  const Product& product = p.products[place.product];
  GemvShare share = {
      .weights = product.weights,
      .in = in,
      .in_tile = place.batch * p.column_tiles.value + place.column_tile,
      .rows = product.rows,
      // Threads past the last row repeat it, since every lane must reach the shuffles.
      .first_row = min(place.row_set, (product.rows - 1) / kRows) * kRows,
      .column_tile = place.column_tile,
      .batch = place.batch,
      .matrix = is_quantised(kType) ? 0 : p.batches_per_weights.quotient(place.batch),
      .depth = p.depth,
      .lane = place.lane,
      .lanes = 1U << p.lanes_log2};
  if (kChosen) share.in_tile = p.routing.sharing.quotient(share.in_tile);
  if (has_experts<kColumns, kChosen>(p)) {
    const Expert expert(p.routing, place.column_tile, place.batch);
    if (expert.is_idle) return;
    share.matrix = expert.index;
    if (kChosen && expert.gives_zeros) share.depth = 0;
  }

  float sums[kColumns][kRows] = {};
  if constexpr (is_quantised(kType)) {
    sum_quantised<kType>(share, sums);
  } else {
    sum_floats<kType>(p, share, sums);
  }
  // sm_30 finds its place again, having no registers to keep it in.
  const uint32_t zero = LoadWindow(share).zero_after<1>(sums);
  write_results<kColumns, kChosen>(
      p, Place<kRows>(p, block_index(first_block) + zero, thread_index() + zero), sums,
      norm_factor);
}

constexpr DType kType = DType::WEIGHT_TYPE;

#define QGEMV(name, columns, chosen, blocks)                       \
  KERNEL(gate_threads(gemv_rows(kTarget, kType, columns)), blocks) \
  name(QGemvParams p, uint32_t first_block) {                      \
    gemv<kType, columns, chosen>(p, p.in.data, first_block);       \
  }

QGEMV(qgemv_1, 1, false, 4)
QGEMV(qgemv_chosen, 1, true, 4)
QGEMV(qgemv_2, 2, false, 4)
QGEMV(qgemv_4, 4, false, 3)
QGEMV(qgemv_8, 8, false, 2)

// One column, after which the last block to finish runs a row chain.
KERNEL(kQGemmThreads, 4) qgemv_chained(ChainedGemvParams p, uint32_t first_block) {
  gemv<kType, 1>(p.gemv, p.gemv.in.data, first_block);
  if (!is_last_to_arrive(p.ticket, p.gemv.row_tiles.value)) return;
  run_row_chain<kTarget == 30 ? 2 : 4>(p.chain, 0);
}

#ifdef COMPANION_TYPE
static_assert(is_companion(kType, DType::COMPANION_TYPE));

// One column, and weights of two types.
KERNEL(kQGemmThreads, 4) qgemv_mixed(MixedGemvParams p, uint32_t first_block) {
  if (block_index(first_block) < p.first_companion_tile) {
    gemv<kType, 1>(p.gemv, p.gemv.in.data, first_block);
  } else {
    gemv<DType::COMPANION_TYPE, 1>(p.gemv, p.companion_in, first_block);
  }
}
#endif

}  // namespace oldflame::kernels
