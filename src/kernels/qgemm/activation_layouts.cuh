// How each arithmetic of the quantised GEMM wants its activations. One group of a tile is an image
// of shared memory, in which each row has a unit for every column. Whole warps call put().
#pragma once

#include "../common/block_reduce.cuh"
#include "prepare_tiles.hpp"
#include "scaling.cuh"

namespace oldflame::kernels {

// A lane's share of a group: quads `lane` and `lane + 4`, so that four lanes read 64 bytes at once.
struct Share {
  DEVICE Share operator*(float factor) const { return {quads[0] * factor, quads[1] * factor}; }
  DEVICE Share operator*(const Share& b) const {
    return {quads[0] * b.quads[0], quads[1] * b.quads[1]};
  }

  Float4 quads[2];
};

// Where a share belongs.
struct Spot {
  DEVICE Address unit(uint32_t row, uint32_t unit_bytes = 4) const {
    return image + (row * tile_columns + column) * unit_bytes;
  }
  DEVICE uint32_t quad(int half) const { return lane + kGroupLanes * half; }

  Address image;
  uint32_t tile_columns, column;
  uint32_t lane;  // of the group's four
  bool exists;    // if not, the lane only takes part in shuffles
};

DEVICE float greatest_of(const Share& x) {
  float greatest = 0;
  UNROLL for (int i = 0; i < 8; ++i)
    greatest = max(greatest, abs(x.quads[i / 4][i % 4]));
  return greatest;
}

// 32 rows of floats.
struct FloatLayout {
  static constexpr Arithmetic kArithmetic = Arithmetic::kFloat;

  static DEVICE void put(const Spot& at, const Share& x, const Quantisation& /*weights*/) {
    if (!at.exists) return;
    UNROLL for (int i = 0; i < 8; ++i)
      store<float>(at.unit(4 * at.quad(i / 4) + i % 4), x.quads[i / 4][i % 4]);
  }
};

// 16 rows of pairs of halves.
struct Half2Layout {
  static constexpr Arithmetic kArithmetic = Arithmetic::kHalf2;

  static DEVICE void put(const Spot& at, const Share& x, const Quantisation& /*weights*/) {
    if (!at.exists) return;
    UNROLL for (int half = 0; half < 2; ++half) {
      const Float4 quad = x.quads[half];
      store(at.unit(2 * at.quad(half)), make_half2(quad.x, quad.y));
      store(at.unit(2 * at.quad(half) + 1), make_half2(quad.z, quad.w));
    }
  }
};

// Four rows of eight halves.
struct TensorCoreLayout {
  static constexpr Arithmetic kArithmetic = Arithmetic::kTensorCore;

  static DEVICE void put(const Spot& at, const Share& x, const Quantisation& /*weights*/) {
    if (!at.exists) return;
    UNROLL for (int half = 0; half < 2; ++half) {
      const Float4 quad = x.quads[half];
      store(at.unit(at.quad(half) / 2, 16) + at.lane % 2 * 8,
            Word2{make_half2(quad.x, quad.y), make_half2(quad.z, quad.w)});
    }
  }
};

// Eight rows of signed bytes, a row of terms for each half of the group, and a row of scales. A
// term is where an integer sum starts, given the weights' zero, or else the float that their
// minimum multiplies.
struct Dp4aLayout {
  static constexpr Arithmetic kArithmetic = Arithmetic::kDp4a;

  static DEVICE void put(const Spot& at, const Share& x, const Quantisation& weights) {
    const float greatest = reduce_lanes<Max, kGroupLanes>(greatest_of(x));
    // Two bits fewer make the scale's product with kSumOriginValue exact.
    const float scale = as_float(as_word(greatest * (1.F / 127)) & ~3U);
    const float inverse = greatest > 1e-30F ? reciprocal(scale) : 0;
    float sums[2];
    UNROLL for (int half = 0; half < 2; ++half) {
      // The addition rounds each to a whole number, which is then its low byte.
      const auto codes = bit_cast<Word4>(x.quads[half] * inverse + kSumOriginValue);
      const uint32_t bytes =
          permute(permute(codes.x, codes.y, 0x40), permute(codes.z, codes.w, 0x40), 0x5410);
      if (at.exists) store(at.unit(at.quad(half)), bytes);
      sums[half] = reduce_lanes<Sum, kGroupLanes>(as_float(dot4(0x01010101, bytes, kSumOrigin)) -
                                                  kSumOriginValue);
    }
    const float sum = weights.scales == 1 ? sums[0] + sums[1] : at.lane == 0 ? sums[0] : sums[1];
    const float term = weights.has_minimum
                           ? sum * scale
                           : fma(sum, static_cast<float>(-weights.zero), kSumOriginValue);
    if (at.exists && at.lane < 3) store(at.unit(8 + at.lane), at.lane == 2 ? scale : term);
  }
};

}  // namespace oldflame::kernels
