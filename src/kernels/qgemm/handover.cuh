// Quantises and writes activations as the quantised GEMV reads them. Eight neighbouring lanes hold
// a group, four activations each, and the whole warp calls these functions together.
#pragma once

#include "../common/block_reduce.cuh"
#include "formats/codes.cuh"
#include "qgemv.hpp"
#include "scaling.cuh"

namespace oldflame::kernels {

// The sum over the weights that share a scale with this lane's: the group, or half of it.
DEVICE float sum_under_scale(const Quantisation& weights, Float4 values) {
  const float half = reduce_lanes<Sum, kGroupQuads / 2>(values.x + values.y + values.z + values.w);
  const float other = shuffle_xor(half, kGroupQuads / 2);
  return weights.scales == 2 ? half : half + other;
}

// A group as signed bytes and a scale. `term` is what the weights' zero adds to an integer sum, or,
// for weights with a minimum, the float that the minimum multiplies.
struct Bytes {
  DEVICE Bytes(const Quantisation& weights, Float4 x, int32_t origin) {
    const float greatest =
        reduce_lanes<Max, kGroupQuads>(max(max(abs(x.x), abs(x.y)), max(abs(x.z), abs(x.w))));
    // Two bits fewer make the scale's product with kSumOriginValue exact.
    scale = as_float(as_word(greatest * (1.F / 127)) & ~3U);
    const float inverse = greatest > 1e-30F ? reciprocal(scale) : 0;
    UNROLL for (int e = 0; e < 4; ++e) {
      x[e] = round_to_even(x[e] * inverse);
      word |= (round_to_int(x[e]) & 0xFF) << 8 * e;
    }
    const float sum = sum_under_scale(weights, x);
    term = weights.has_minimum ? as_word(sum * scale) : origin - weights.zero * round_to_int(sum);
  }

  uint32_t word = 0;
  float scale;
  uint32_t term;
};

// Tiles of columns follow each other.
DEVICE Handover tile_of(Handover all, uint32_t tile) {
  all.data += tile * all.tile_columns * gemv_column_bytes(kTarget, all.weights, all.depth);
  return all;
}

// `x` starts at `element` of `column`. Lanes that are not `present` only take part in the shuffles.
DEVICE void hand_over(const Handover& to, uint32_t column, uint32_t element, Float4 x,
                      bool present) {
  if (to.weights.bits == 0) {
    if (present) store(to.data + 4 * (column * to.depth + element), x);
    return;
  }
  const uint32_t group = element / kGroupSize;
  const uint32_t quad = element / 4 % kGroupQuads;
  const Address piece =
      to.data + (group / kPanelCells * to.tile_columns + column) * gemv_panel_bytes(kTarget) +
      group % kPanelCells * 16;
  const Address terms = piece + gemv_pieces(kTarget) * kPieceStride;

  if constexpr (has_dp4a(kTarget)) {
    // Two pieces of bytes, then (first term, second term, scale).
    const Bytes bytes(to.weights, x, 0);
    if (!present) return;
    store(piece + quad / 4 * kPieceStride + quad % 4 * 4, bytes.word);
    if (quad % 4 == 0) store(terms + quad, bytes.term);
    if (quad == 0) store(terms + 8, bytes.scale);
  } else {
    // Eight pieces of floats, each undoing the shift of the code it will meet, then a term for each
    // scale: what the weights' zero adds to the sum, or the float that their minimum multiplies.
    const float sum = sum_under_scale(to.weights, x);
    const float neighbour = shuffle_xor(x.w, 1);
    if (!present) return;
    const bool nibbles = to.weights.bits == 4;  // see Codes::summand()
    if (nibbles && quad % 2 == 1) x.w -= 16 * neighbour;
    UNROLL for (int e = 0; e < 4; ++e) {
      const int shift =
          nibbles && e == 3 ? 0 : code_shift(to.weights.bits, static_cast<int>(4 * quad) + e);
      x[e] *= power_of_two(kActivationLiftLog2 - shift);
    }
    store(piece + quad * kPieceStride, x);
    const float factor = to.weights.has_minimum ? 1 : static_cast<float>(-to.weights.zero);
    if (quad % 4 == 0) {
      store(terms + quad, sum * factor * power_of_two(kActivationLiftLog2 + kDenormalLog2));
    }
  }
}

// For a LateNorm of one column. `weight` is the norm's, from `element` on.
DEVICE void hand_over_early(const EarlyHandover& early, uint32_t element, Float4 x, Float4 weight,
                            bool present) {
  const Float4 squares = x * x;
  const float sum = reduce_lanes<Sum, kGroupQuads>(squares.x + squares.y + squares.z + squares.w);
  if (present && element % kGroupSize == 0) store(early.squares + element / kGroupSize * 4, sum);
  NO_UNROLL for (int i = 0; i < kMaxHandovers && early.next.to[i].data != 0; ++i) {
    hand_over(early.next.to[i], 0, element, x * weight, present);
  }
}

}  // namespace oldflame::kernels
