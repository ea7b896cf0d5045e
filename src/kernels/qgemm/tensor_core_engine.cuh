// The quantised GEMM's engine for Volta's tensor cores; simt_engines.cuh says what an engine does.
#pragma once

#include "simt_engines.cuh"

namespace oldflame::kernels {

// A warp has 64 rows by 64 columns, as 4 x 4 squares of 16 x 16, and its four sets of eight lanes
// each take a quarter of a square. Shared memory holds eight halves (16 bytes) for each row or
// column, which feed two instructions.
template <typename Weights, bool kScaled>
class TensorCoreTile {
 public:
  static constexpr int kWeightWords = kGroupSize / 2;
  static constexpr int kScaleLog2 = 0;
  static constexpr int kRoundSteps = 1;

  static DEVICE void stage(const Weights& weights, float scale, uint32_t* shared) {
    uint32_t pairs[kWeightWords];
    weights.template to_halves<kScaled>(scale, pairs);
    UNROLL for (int k = 0; k < kOctets; ++k) {
      octet(shared, k, thread_index()) = {pairs[4 * k], pairs[4 * k + 1], pairs[4 * k + 2],
                                          pairs[4 * k + 3]};
    }
  }

  DEVICE void multiply(uint32_t* weights, uint32_t* activations, int /*step_of_round*/) {
    const uint32_t own = lane() % 4 + 4 * (lane() / 16);
    UNROLL for (int k = 0; k < kOctets; ++k) {
      Word4 w[kSquares];
      Word4 x[kSquares];
      UNROLL for (int i = 0; i < kSquares; ++i) {
        w[i] = octet(weights, k, 16 * i + row_of(own));
        x[i] = octet(activations, k, kPassColumns * i + column_of(own));
      }
      UNROLL for (int i = 0; i < kSquares * kSquares; ++i) {
        multiply_8x8x4(sums_[i / kSquares][i % kSquares], w[i % kSquares].lo, x[i / kSquares].lo);
      }
      UNROLL for (int i = 0; i < kSquares * kSquares; ++i) {
        multiply_8x8x4(sums_[i / kSquares][i % kSquares], w[i % kSquares].hi, x[i / kSquares].hi);
      }
    }
  }

  DEVICE void settle() {}

  // A warp's results of one register lie in four columns; the twist gives each its own banks.
  static DEVICE uint32_t result_index(uint32_t row, uint32_t column) {
    return column * kTileRows + (row ^ (column & 2) ^ (column & 4) << 2);
  }

  // Which element of an 8 x 8 product each register holds is fixed by the instruction.
  DEVICE void put_results(int pass, uint32_t* shared) const {
    UNROLL for (int square = 0; square < kSquares; ++square) {
      UNROLL for (uint32_t i = 0; i < 8; ++i) {
        const uint32_t row = (lane() & 1) + (i & 2) + 4 * (lane() / 16);
        const uint32_t column = (i & 4) + (lane() & 2) + (i & 1);
        shared[result_index(16 * square + row_of(row), column_of(column))] =
            as_word(sums_[pass][square][i]);
      }
    }
  }

 private:
  static constexpr int kOctets = kGroupSize / 8;
  static constexpr int kSquares = 4;
  static_assert(tile_columns(70, Arithmetic::kTensorCore) == kTileRows);

  static DEVICE Word4& octet(uint32_t* shared, int k, uint32_t index) {
    return vector_at<Word4>(shared[4 * (k * kTileRows + index)]);
  }

  static DEVICE uint32_t lane() { return thread_index() % kWarpSize; }
  // Where this lane's product keeps its row or column `i` of 8. The quarters interleave in runs of
  // four, so that eight neighbouring lanes read 128 contiguous bytes.
  static DEVICE uint32_t row_of(uint32_t i) {
    return thread_index() / kWarpSize % 2 * 64 + i / 4 * 8 + lane() / 4 % 2 * 4 + i % 4;
  }
  static DEVICE uint32_t column_of(uint32_t i) {
    return thread_index() / kWarpSize / 2 * 16 + i / 4 * 8 + lane() / 8 % 2 * 4 + i % 4;
  }

  float sums_[kSquares][kSquares][8] = {};
};

}  // namespace oldflame::kernels
