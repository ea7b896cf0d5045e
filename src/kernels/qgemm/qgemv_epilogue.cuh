// What a block of the quantised GEMV does with its dot products.
#pragma once

#include "../common/math.cuh"
#include "handover.cuh"

namespace oldflame::kernels {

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

DEVICE float gate_value(const Gate& gate, float first, float second) {
  if (gate.is_clamped) {
    first = min(first, gate.limit);
    second = 1 + max(min(second, gate.limit), -gate.limit);
  }
  return first * (sigmoid(first * fma(gate.cubic * first, first, gate.linear)) * second);
}

// Eight lanes take each column of the block's group of rows.
template <int kColumns, bool kChosen>
DEVICE void apply_gate(const QGemvParams& p, uint32_t tile, uint32_t group,
                       float (&products)[2][kColumns][kGroupSize]) {
  if (thread_index() >= max(kColumns * kGroupQuads, kWarpSize)) return;
  const uint32_t column = thread_index() / kGroupQuads;
  const uint32_t first = thread_index() % kGroupQuads * 4;
  const bool present = column < (kChosen ? 1 : p.columns);
  Float4 x = {};
  if (present) {
    const Float4 second = vector_at<Float4>(products[1][column][first]);
    x = vector_at<Float4>(products[0][column][first]);
    UNROLL for (int e = 0; e < 4; ++e) { x[e] = gate_value(p.gate, x[e], second[e]); }
    store(p.gate.out.at(tile + column, 0) + 4 * (group * kGroupSize + first), x);
  }
  if (p.gate.next.data == 0) return;
  hand_over(tile_of(p.gate.next, tile), column, group * kGroupSize + first, x, present);
}

// A whole warp calls this.
DEVICE float factor_of(const LateNorm& norm, uint32_t depth) {
  const uint32_t groups = depth / kGroupSize;
  float sum = 0;
  NO_UNROLL for (uint32_t first = 4 * (thread_index() % kWarpSize); first < groups;
                 first += 4 * kWarpSize) {
    const Float4 squares = fetch_floats(norm.squares + 4 * first);
    UNROLL for (int e = 0; e < 4; ++e)
      sum += first + e < groups ? squares[e] : 0;
  }
  const float share = reciprocal(static_cast<float>(depth));
  return reciprocal(sqrt(fma(reduce_lanes<Sum>(sum), share, norm.epsilon)));
}

}  // namespace oldflame::kernels
