// One step of flash attention's two GEMMs without tensor cores, in FP32 or in half2: how its
// operands lie in shared memory, and their product. Sixteen lanes make a set, which owns kRows
// rows.
#pragma once

#include "../common/chunk.cuh"
#include "forward_rows.cuh"

namespace oldflame::kernels {

inline constexpr int kStepLanes = 16;
inline constexpr int kStepSets = kForwardThreads / kStepLanes;
// A spare set spreads the weights' stores over the banks. Kepler would then hold only one block.
inline constexpr int kPaddedSets = kStepSets + (kTarget > 35 ? 1 : 0);
inline constexpr int kStepColumns = 8 * kStepLanes;

// Neighbouring threads are the same lane of two sets, which halves the time of their 16-byte loads.
DEVICE uint32_t step_lane(uint32_t thread = thread_index()) { return thread / 2 % kStepLanes; }
DEVICE uint32_t step_set(uint32_t thread = thread_index()) {
  return thread / kWarpSize * 2 + thread % 2;
}

// A thread's words of `line`, in runs of four that are 64 words apart.
template <int kCount>
DEVICE Pack<uint32_t, kCount> words_of_lane(uint32_t* line) {
  using Words = Pack<uint32_t, min(kCount, 4)>;
  const Words low = vector_at<Words>(line[min(kCount, 4) * step_lane()]);
  if constexpr (kCount <= 4) {
    return low;
  } else {
    const Words high = vector_at<Words>(line[64 + 4 * step_lane()]);
    return __builtin_shufflevector(low, high, 0, 1, 2, 3, 4, 5, 6, 7);
  }
}

// The left operand holds queries or weights as [depth][row], and the right one keys or values as
// [depth][column].
template <int kRows>
struct FloatStep {
  static constexpr int kDepth = 16;
  static constexpr bool kScaled = false;
  using Rows = Pack<float, kRows>;

  static DEVICE Rows rows_of(const Pack<float, kRows>& weights) { return weights; }
  DEVICE void put_query(uint32_t depth, uint32_t row, float x) { left[depth][row] = x; }
  DEVICE Rows& own_rows(uint32_t depth) { return vector_at<Rows>(left[depth][kRows * step_set()]); }

  template <typename Reader>
  DEVICE void put_key(uint32_t octet, uint32_t column, const Reader& key, DType type) {
    FloatOctet x;
    key.widen(type, x);
    UNROLL for (int e = 0; e < kOctet; ++e)
      right[kOctet * octet + e][column] = as_word(x[e]);
  }

  template <int kColumns, typename Reader>
  DEVICE void put_value(uint32_t key, uint32_t octet, const Reader& value, DType type) {
    FloatOctet x;
    value.widen(type, x);
    uint32_t* const to = right[key] + (kColumns == 8 ? 4 : 8) * octet;
    vector_at<Float4>(to[0]) = {x[0], x[1], x[2], x[3]};
    vector_at<Float4>(to[kColumns == 8 ? 64 : 4]) = {x[4], x[5], x[6], x[7]};
  }

  DEVICE void add_dots(float (&dots)[kRows][8]) { add_values<8>(dots, 0, {}); }

  template <int kColumns, int kSums>
  DEVICE void add_values(float (&sums)[kRows][kSums], int first, Pack<float, kRows> /*factors*/) {
    UNROLL for (int depth = 0; depth < kDepth; ++depth) {
      const Rows a = own_rows(depth);
      const auto b = words_of_lane<kColumns>(right[depth]);
      UNROLL for (int r = 0; r < kRows; ++r) {
        UNROLL for (int c = 0; c < kColumns; ++c)
          sums[r][first + c] = fma(a[r], as_float(b[c]), sums[r][first + c]);
      }
    }
  }

  float left[kDepth][kRows * kPaddedSets];
  uint32_t right[kDepth][kStepColumns];
};

// A word of the left operand is two rows. Keys lie as [pair of depths][column], and values as
// [depth][pair of columns]. The sums of each step are settled into FP32. The left operand must be
// no more than 2^kTopLog2, so that 32 products with any FP16 numbers cannot overflow.
template <int kRows>
struct Half2Step {
  static constexpr int kDepth = 32;
  static constexpr bool kScaled = true;
  static constexpr int kTopLog2 = -6;
  static constexpr int kPairs = kRows / 2;
  using Rows = Pack<uint32_t, kPairs>;

  static DEVICE Rows rows_of(const Pack<float, kRows>& weights) {
    Rows pairs;
    UNROLL for (int i = 0; i < kPairs; ++i)
      pairs[i] = opaque(make_half2(weights[2 * i], weights[2 * i + 1]));
    return pairs;
  }
  DEVICE void put_query(uint32_t depth, uint32_t row, float x) {
    left[depth][row] = narrow_to_half(x);
  }
  DEVICE Rows& own_rows(uint32_t depth) { return vector_at<Rows>(left[depth][kRows * step_set()]); }

  DEVICE void put_key(uint32_t octet, uint32_t column, const F16Reader& key, DType /*type*/) {
    UNROLL for (int pair = 0; pair < 4; ++pair)
      right[(4 * octet + pair) * kStepColumns + column] = key.bits[pair];
  }

  template <int kColumns>
  DEVICE void put_value(uint32_t key, uint32_t octet, const F16Reader& value, DType /*type*/) {
    vector_at<Word4>(right[key * kStepColumns / 2 + 4 * octet]) = value.bits;
  }

  DEVICE void add_dots(float (&dots)[kRows][8]) {
    multiply<8>(dots, 0, 1, [&](int depth, int c) INLINED {
      return broadcast_half(words_of_lane<8>(right + depth / 2 * kStepColumns)[c], depth % 2);
    });
  }

  template <int kColumns, int kSums>
  DEVICE void add_values(float (&sums)[kRows][kSums], int first, Pack<float, kRows> factors) {
    multiply<kColumns>(sums, first, factors, [&](int depth, int c) INLINED {
      return broadcast_half(words_of_lane<kColumns / 2>(right + depth * kStepColumns / 2)[c / 2],
                            c % 2);
    });
  }

  template <int kColumns, int kSums, typename Right>
  DEVICE void multiply(float (&sums)[kRows][kSums], int first, Pack<float, kRows> factors,
                       Right right_at) {
    uint32_t halves[kPairs][kColumns] = {};
    UNROLL for (int depth = 0; depth < kDepth; ++depth) {
      const Rows a = own_rows(depth);
      UNROLL for (int c = 0; c < kColumns; ++c) {
        const uint32_t b = right_at(depth, c);
        UNROLL for (int i = 0; i < kPairs; ++i)
          halves[i][c] = fma_half2(a[i], b, halves[i][c]);
      }
    }
    UNROLL for (int r = 0; r < kRows; ++r) {
      UNROLL for (int c = 0; c < kColumns; ++c) {
        float& sum = sums[r][first + c];
        sum = fma(widen_half(halves[r / 2][c], r % 2), factors[r], sum);
      }
    }
  }

  uint16_t left[kDepth][kRows * kPaddedSets];
  uint32_t right[kDepth / 2 * kStepColumns];
};

}  // namespace oldflame::kernels
