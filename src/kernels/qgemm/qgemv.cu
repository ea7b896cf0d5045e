// Quantised GEMV (qgemv): weights of one type times 1, 2, 4 or 8 columns, for decoding. One launch
// takes up to three matrices, with an optional gate (SwiGLU or GeGLU). Between 8 and 128 threads
// share a set of rows, so short rows keep their lanes busy and small matrices still fill the card.
#include "../common/math.cuh"
#include "../moe/routing.cuh"
#include "handover.cuh"
#include "qgemv_mainloop.cuh"

namespace oldflame::kernels {

constexpr DType kType = DType::WEIGHT_TYPE;

// Sums kCount values over each eight lanes. At every step a lane hands half of its values to its
// partner, so this takes about kCount shuffles and not 3 x kCount. The lane is left with the first
// max(kCount / 8, 1) values; `first` says which they were, and `owner` is false for spare copies.
template <int kCount, int kStep = 1>
DEVICE void fold_lanes(float* values, uint32_t& first, bool& owner) {
  if constexpr (kStep < 8) {
    const bool upper = (thread_index() & kStep) != 0;
    constexpr int kHalf = kCount / 2;
    if constexpr (kCount == 1) {
      values[0] += shuffle_xor(values[0], kStep);
      owner = owner && !upper;
    }
    UNROLL for (int i = 0; i < kHalf; ++i) {
      const float low = values[i];
      const float high = values[kHalf + i];
      values[i] = (upper ? high : low) + shuffle_xor(upper ? low : high, kStep);
    }
    first += upper ? kHalf : 0;
    fold_lanes<max(kHalf, 1), 2 * kStep>(values, first, owner);
  }
}

// Carries the sums of eight lanes on to all `lanes` threads; the first eight get the result.
template <int kCount>
DEVICE void fold_rest(float* values, uint32_t lanes) {
  UNROLL for (uint32_t step = 8; step < kWarpSize; step *= 2) {
    if (lanes <= step) return;
    UNROLL for (int i = 0; i < kCount; ++i)
      values[i] += shuffle_xor(values[i], step);
  }
  if (lanes == kWarpSize) return;

  static SHARED float partial[kQGemmThreads / kWarpSize][kCount][8];
  const uint32_t warp = thread_index() / kWarpSize;
  const uint32_t lane = thread_index() % kWarpSize;
  if (lane < 8) {
    UNROLL for (int i = 0; i < kCount; ++i)
      partial[warp][i][lane] = values[i];
  }
  sync_block();
  if ((thread_index() & (lanes - 1)) >= 8) return;
  NO_UNROLL for (uint32_t other = 1; other < lanes / kWarpSize; ++other) {
    UNROLL for (int i = 0; i < kCount; ++i)
      values[i] += partial[warp + other][i][lane];
  }
}

// Eight lanes take each column of the block's group of rows.
template <int kColumns, bool kChosen>
DEVICE void apply_gate(const QGemvParams& p, const GemvShare& share, uint32_t group,
                       float (&products)[2][kColumns][kGroupSize]) {
  if (thread_index() >= max(kColumns * kGroupQuads, kWarpSize)) return;
  const uint32_t column = thread_index() / kGroupQuads;
  const uint32_t first = thread_index() % kGroupQuads * 4;
  const bool present = column < (kChosen ? 1 : p.columns);
  const uint32_t tile = kChosen ? share.batch * p.columns + share.column_tile : 0;
  Float4 x = {};
  if (present) {
    const Float4 second = vector_at<Float4>(products[1][column][first]);
    x = vector_at<Float4>(products[0][column][first]);
    UNROLL for (int e = 0; e < 4; ++e) {
      x[e] *= sigmoid(x[e] * fma(p.gate.cubic * x[e], x[e], p.gate.linear)) * second[e];
    }
    store(p.gate.out.at(tile + column, 0) + 4 * (group * kGroupSize + first), x);
  }
  if (p.gate.next.data == 0) return;
  hand_over(tile_of(p.gate.next, tile), column, group * kGroupSize + first, x, present);
}

// With kChosen, each column has its own expert. Tiles of several columns may be sorted ones.
template <int kColumns, bool kChosen>
DEVICE void gemv(const QGemvParams& p, uint32_t first_block) {
  constexpr int kRows = gemv_rows(kTarget, kType, kColumns);
  constexpr int kGroupSets = kGroupSize / kRows;
  static SHARED float gate_inputs[2][kColumns][kGroupSize];
  const bool gated = p.gate.out.data != 0;

  GemvShare share;
  share.lanes = 1U << p.lanes_log2;
  share.lane = thread_index() & (share.lanes - 1);
  share.batch = block_index(first_block);
  share.column_tile = p.column_tiles.take(share.batch);
  const uint32_t tile = p.row_tiles.take(share.batch);
  share.matrix = is_quantised(kType) ? 0 : p.batches_per_weights.quotient(share.batch);
  share.depth = p.depth;
  if (kChosen || (kColumns > 1 && is_routed(p.routing))) {
    const Expert expert(p.routing, share.column_tile, share.batch);
    if (expert.is_idle) return;
    share.matrix = expert.index;
    if (kChosen && expert.gives_zeros) share.depth = 0;
  }
  const uint32_t set = thread_index() >> p.lanes_log2;
  const uint32_t which =
      gated ? set / kGroupSets
            : int{tile >= p.products[1].first_tile} + int{tile >= p.products[2].first_tile};
  const Product& product = p.products[which];
  const uint32_t row_set =
      gated ? tile * kGroupSets + set % kGroupSets
            : (tile - product.first_tile) * (block_threads() >> p.lanes_log2) + set;
  share.weights = product.weights;
  share.rows = product.rows;
  // Threads past the last row repeat it, since every lane must reach the shuffles.
  share.first_row = min(row_set, (share.rows - 1) / kRows) * kRows;

  float sums[kColumns][kRows] = {};
  if constexpr (is_quantised(kType)) {
    sum_quantised<kType>(p, share, sums);
  } else {
    sum_floats<kType>(p, share, sums);
  }

  constexpr int kCount = kColumns * kRows;
  constexpr int kKept = max(kCount / 8, 1);
  float values[kCount];
  UNROLL for (int i = 0; i < kCount; ++i)
    values[i] = sums[i / kRows][i % kRows];
  uint32_t first = 0;
  bool owner = share.lane < 8;
  fold_lanes<kCount>(values, first, owner);
  fold_rest<kKept>(values, share.lanes);

  static_assert(kRows % kKept == 0, "a lane's results lie in one column");
  const uint32_t row = row_set * kRows + first % kRows;
  uint32_t column = share.column_tile * kColumns + first / kRows;
  if constexpr (kColumns > 1) column = column_at(p.routing, column);
  if (owner && column < p.columns) {
    const Address out = product.out.at(column, share.batch) + 4ULL * row;
    const Address addend = product.addend.at(column, share.batch) + 4ULL * row;
    UNROLL for (int i = 0; i < kKept; ++i) {
      if (row + i >= share.rows) break;
      if (product.addend.data != 0) values[i] += load<float>(addend + 4 * i);
      store(out + 4 * i, values[i]);
      if (gated) gate_inputs[which][kChosen ? 0 : column][row % kGroupSize + i] = values[i];
    }
  }
  if (!gated) return;
  sync_block();
  apply_gate<kColumns, kChosen>(p, share, tile, gate_inputs);
}

#define QGEMV(name, columns, chosen, blocks)                       \
  KERNEL(gate_threads(gemv_rows(kTarget, kType, columns)), blocks) \
  name(QGemvParams p, uint32_t first_block) { gemv<columns, chosen>(p, first_block); }

QGEMV(qgemv_1, 1, false, 4)
QGEMV(qgemv_chosen, 1, true, 4)
QGEMV(qgemv_2, 2, false, 4)
QGEMV(qgemv_4, 4, false, 3)
QGEMV(qgemv_8, 8, false, 2)

}  // namespace oldflame::kernels
