// Quantises and lays out activations as each qgemm kernel wants them, padded with zeros to whole
// tiles, so that the work is done once and not by every block. Eight lanes take a group.
#include "../common/block_sizes.hpp"
#include "../moe/routing.cuh"
#include "handover.cuh"
#include "range.cuh"

namespace oldflame::kernels {

// A thread's four activations, and where they belong.
struct Quad {
  DEVICE Quad(const PrepareParams& p, uint32_t first_block) {
    const uint32_t index = grid_thread_index(first_block);
    present = index < p.count;
    quad = index % kGroupQuads;
    tile = min(index, p.count - 1) / kGroupQuads;
    column_in_tile = p.tile_columns.take(tile);
    group = p.groups.take(tile);
    batch = tile;
    column = p.column_tiles.take(batch) * p.tile_columns.value + column_in_tile;
    if (is_routed(p.routing)) {
      present = present && !Expert(p.routing, tile, 0).is_idle;
      column = present ? column_at(p.routing, column) : ~0U;
      if (column < p.columns) column = p.routing.sharing.quotient(column);
    }
    const uint32_t first = group * kGroupSize + 4 * quad;
    if (column < p.columns && first < p.depth) {
      values = fetch_floats(p.in.at(column, batch) + 4ULL * first);
    }
  }

  // For the GEMM kernel, a group of a tile is an image of shared memory: rows of one unit a column.
  DEVICE Address unit(const PrepareParams& p, Arithmetic arithmetic, uint32_t row,
                      uint32_t unit_bytes = 4) const {
    const uint32_t columns = p.tile_columns.value;
    return p.out + (tile * p.groups.value + group) * columns * tile_words(arithmetic) * 4 +
           (row * columns + column_in_tile) * unit_bytes;
  }

  bool present;
  uint32_t quad, group, column_in_tile, column, batch;
  uint32_t tile;  // counted through all batches
  Float4 values = {};
};

KERNEL(kPointwiseThreads, 4) prepare_gemv(PrepareParams p, uint32_t first_block) {
  const Quad q(p, first_block);
  const uint32_t first = q.group * kGroupSize + 4 * q.quad;
  hand_over(tile_of({p.out, p.tile_columns.value, p.depth, p.weights}, q.tile), q.column_in_tile,
            first, q.values, q.present && first < p.depth);
}

KERNEL(kPointwiseThreads, 4) prepare_float(PrepareParams p, uint32_t first_block) {
  const Quad q(p, first_block);
  if (!q.present) return;
  UNROLL for (int e = 0; e < 4; ++e) {
    store<float>(q.unit(p, Arithmetic::kFloat, 4 * q.quad + e), q.values[e]);
  }
}

#if __CUDA_ARCH__ == 610

// Eight rows of bytes, two of terms and one of scales.
KERNEL(kPointwiseThreads, 4) prepare_native(PrepareParams p, uint32_t first_block) {
  const Quad q(p, first_block);
  const Bytes bytes(p.weights, q.values, kSumOrigin);
  if (!q.present) return;
  store(q.unit(p, Arithmetic::kDp4a, q.quad), bytes.word);
  if (q.quad % 4 == 0) store(q.unit(p, Arithmetic::kDp4a, kGroupQuads + q.quad / 4), bytes.term);
  if (q.quad == 0) store(q.unit(p, Arithmetic::kDp4a, kGroupQuads + 2), bytes.scale);
}

#elif __CUDA_ARCH__ >= 600

KERNEL(kQGemmThreads, 8) ranges(RangeParams p, uint32_t first_block) {
  const auto find = [&]<DType kType>() INLINED { find_ranges<kType>(p, first_block); };
  if (is_float(p.type)) return with_type<DType::kF32, DType::kBF16>(p.type, find);
  with_type<DType::kQ4_0, DType::kIQ4_XS>(p.type, find);
}

// Scaled halves: 16 rows of pairs, or for tensor cores four rows of eight.
KERNEL(kPointwiseThreads, 4) prepare_native(PrepareParams p, uint32_t first_block) {
  constexpr Arithmetic kArithmetic = qgemm_arithmetic(kTarget, DType::kF16);
  const Quad q(p, first_block);
  if (!q.present) return;
  const uint32_t column = q.batch * p.columns + (q.column < p.columns ? q.column : 0);
  const Float4 x = q.values * range_scale(load<float>(p.column_ranges + 4ULL * column),
                                          column_limit_log2(kArithmetic));
  const Word2 pairs = {make_half2(x.x, x.y), make_half2(x.z, x.w)};
  if constexpr (kArithmetic == Arithmetic::kTensorCore) {
    store(q.unit(p, kArithmetic, q.quad / 2, 16) + q.quad % 2 * 8, pairs);
  } else {
    store<uint32_t>(q.unit(p, kArithmetic, 2 * q.quad), pairs.x);
    store<uint32_t>(q.unit(p, kArithmetic, 2 * q.quad + 1), pairs.y);
  }
}

#endif

}  // namespace oldflame::kernels
