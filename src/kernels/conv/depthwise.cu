// Depthwise convolution of any shape, and grouped convolution with so few channels in a group that
// a GEMM tile would be nearly all padding. The groups are among the columns, so a column also moves
// the window's image, and nothing is shared.
#include "../gemm/epilogue.cuh"
#include "../gemm/operands.cuh"

namespace oldflame::kernels {

// A thread takes four places of one channel at a time.
KERNEL(kDepthwiseTile.threads, 8) depthwise(ImplicitGemmParams p, uint32_t first_block) {
  constexpr TileShape kShape = kDepthwiseTile;
  constexpr uint32_t kQuads = kShape.rows / 4;
  using Order = Interleaving<kQuads>;
  static SHARED DepthTable<kShape.depth> taps;
  static SHARED OperandPlaces<kShape.rows, 0, Order> places;
  static SHARED Word2 columns[kShape.columns];
  static SHARED TileEpilogue<kShape.rows, kShape.columns, Order> results;

  const Work work(p, first_block);
  const Starts starts(p, work.batch);
  if (thread_index() < p.depth.count) taps.fill(p, starts, 0, p.depth.count);
  places.fill(p, work, kShape.threads);
  results.fill(p, work, kShape.threads);
  if (const uint32_t own = kShape.threads - 1 - thread_index(); own < kShape.columns) {
    const auto place = locate_clamped(p.columns, work.column_tile * kShape.columns + own);
    columns[own] = {place.offset[kLeft], place.offset[kRight]};
  }
  sync_block();

  NO_UNROLL for (uint32_t item = thread_index(); item < kQuads * kShape.columns;
                 item += kShape.threads) {
    const uint32_t quad = p.across[kResult] ? item / kShape.columns : item % kQuads;
    const uint32_t column = p.across[kResult] ? item % kShape.columns : item / kQuads;
    if (!results.has(p, work, quad, column)) continue;
    const Word2 own = columns[column];
    const Word4 rows = vector_at<Word4>(places.rows[4 * quad]) + own.x;
    const Word4 coordinates = vector_at<Word4>(places.coordinates[4 * quad]);
    float sums[4] = {};
    with_format(p.type[kLeft], [&](auto read, auto widen) INLINED {
      NO_UNROLL for (uint32_t k = 0; k < p.depth.count; ++k) {
        const auto at = taps.left(k);
        const uint32_t weight = read(taps.rights[k] + own.y);
        uint32_t raw[4] = {};
        UNROLL for (int i = 0; i < 4; ++i) {
          if (p.bounds.hold(coordinates[i] + at.with_lower, coordinates[i] + at.with_upper)) {
            raw[i] = read(at.address + rows[i]);
          }
        }
        UNROLL for (int i = 0; i < 4; ++i)
          sums[i] = fma(widen(raw[i]), widen(weight), sums[i]);
      }
    });
    results.write(p, work, starts, quad, column, sums);
  }
}

// The rows are taps, and the depth is the places. The low bits of a thread's index choose a
// channel, if channels lie side by side, and the others a place.
KERNEL(kThinThreads, 6) depthwise_backward_filter(ImplicitGemmParams p, uint32_t first_block) {
  constexpr uint32_t kRows = kDepthwiseGradientRows;
  constexpr uint32_t kQuads = (kRows + 3) / 4;
  static SHARED Word2 rows[kRows];

  const Work work(p, first_block);
  const uint32_t first_row = work.row_tile * kRows;
  if (thread_index() < kRows) {
    const auto place = locate_clamped(p.rows, first_row + thread_index());
    rows[thread_index()] = {place.offset[kLeft], place.coordinates};
  }
  const uint32_t team = thread_index() >> p.lanes_log2;
  const uint32_t column =
      (work.column_tile << p.lanes_log2) + thread_index() - (team << p.lanes_log2);
  const Starts starts(p, work.batch);
  const auto of_column = locate_clamped(p.columns, column);
  const Address left = starts.at[kLeft] + of_column.offset[kLeft];
  const Address right = starts.at[kRight] + of_column.offset[kRight];
  sync_block();

  Float4 sums[kQuads] = {};
  const uint32_t first = work.split * p.split_depth;
  const uint32_t end = first + min(p.split_depth, p.depth.count - first);
  NO_UNROLL for (uint32_t k = first + team; k < end; k += kThinThreads >> p.lanes_log2) {
    // The host keeps these offsets, too, within 32 bits.
    const auto place = p.depth.locate<uint32_t>(k);
    with_format(p.type[kLeft], [&](auto read, auto widen) INLINED {
      const uint32_t gradient = read(right + place.offset[kRight]);
      uint32_t raw[kRows] = {};
      UNROLL for (uint32_t r = 0; r < kRows; ++r) {
        const uint32_t coordinates = place.coordinates + rows[r].y;
        if (p.bounds.hold(coordinates + p.bounds.lower, coordinates + p.bounds.upper)) {
          raw[r] = read(left + place.offset[kLeft] + rows[r].x);
        }
      }
      UNROLL for (uint32_t r = 0; r < kRows; ++r) {
        sums[r / 4][r % 4] = fma(widen(raw[r]), widen(gradient), sums[r / 4][r % 4]);
      }
    });
  }

  const Float4 own = sum_by_lane<1 << kDepthwiseGradientLanesLog2>(sums, p.lanes_log2);
  thin_epilogue(p, work, own, thread_index(), kQuads << p.lanes_log2, first_row + 4 * team,
                min(first_row + 4 * team + 4, first_row + kRows), column);
}

}  // namespace oldflame::kernels
