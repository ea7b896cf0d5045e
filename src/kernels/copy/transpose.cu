// Transposes square tiles through shared memory, so that both the reads and the writes coalesce.
#include "transpose.hpp"

#include "../common/primitives.cuh"

namespace oldflame::kernels {

template <typename Unit>
DEVICE void turn_tile(const TransposeParams& p, uint32_t first_block) {
  constexpr uint32_t kWarps = kTransposeThreads / kWarpSize;
  static SHARED uint32_t tile[kTransposeTile][kTransposeTile + 1];  // the spare word spreads banks
  uint32_t batch = block_index(first_block);
  const uint32_t first_element = p.length_tiles.take(batch) * kTransposeTile;
  const uint32_t first_row = p.row_tiles.take(batch) * kTransposeTile;
  const uint32_t lane = thread_index() % kWarpSize;
  const auto has = [&](uint32_t element, uint32_t row) {
    return first_element + element < p.length && first_row + row < p.rows;
  };

  const Address in = p.in.at(batch) + sizeof(Unit) * (first_row + lane);
  UNROLL for (uint32_t turn = 0; turn < kTransposeTile; turn += kWarps) {
    const uint32_t i = turn + thread_index() / kWarpSize;
    if (has(i, lane)) tile[i][lane] = load<Unit>(in + (first_element + i) * p.in_stride);
  }
  sync_block();
  const Address out = p.out.at(batch) + sizeof(Unit) * (first_element + lane);
  UNROLL for (uint32_t turn = 0; turn < kTransposeTile; turn += kWarps) {
    const uint32_t i = turn + thread_index() / kWarpSize;
    if (has(lane, i)) store<Unit>(out + (first_row + i) * p.out_stride, tile[lane][i]);
  }
}

KERNEL(kTransposeThreads, 4) transpose(TransposeParams p, uint32_t first_block) {
  turn_tile<uint32_t>(p, first_block);
}

KERNEL(kTransposeThreads, 4) transpose_halves(TransposeParams p, uint32_t first_block) {
  turn_tile<uint16_t>(p, first_block);
}

}  // namespace oldflame::kernels
