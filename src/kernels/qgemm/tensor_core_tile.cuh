// The quantised GEMM's tile for Volta's tensor cores; pipeline.cuh says what a tile does.
#pragma once

#include "../gemm/tensor_core_engine.cuh"
#include "pipeline.cuh"

namespace oldflame::kernels {

// A warp has 64 rows by 64 columns of a wide tile, or 32 by 32 of a narrow one. Shared memory holds
// octets along the depth.
//
// The weights are the instruction's second operand, because a thread's results are four wide along
// that one, and so can be a run of rows.
template <typename Reader, int kWidth, int kAhead = 2>
class TensorCoreTile {
  static constexpr int kWarpsAcross = kWidth == kTileRows ? 2 : 1;
  static constexpr int kSquares = kWidth / kWarpsAcross / 16;  // each way, in a warp

 public:
  using Weights = Reader;
  static constexpr Arithmetic kArithmetic = Arithmetic::kTensorCore;
  static constexpr int kTileColumns = kWidth;
  static constexpr int kWeightWords = kGroupSize / 2;
  static constexpr int kBuffers = 2;
  static constexpr int kScaleLog2 = 0;
  static constexpr int kColumns = 2 * kSquares;
  static constexpr int kRuns = kSquares;

  static DEVICE void stage(const Weights& weights, float scale, uint32_t* shared) {
    UNROLL for (int k = 0; k < kOctets; ++k)
      stage_quarter(weights, scale, shared, k);
  }
  static DEVICE void stage_quarter(const Weights& weights, float scale, uint32_t* shared, int k) {
    const Word4 octet = weights.octet(scale, k);
    vector_at<Word4>(shared[4 * (k * kTileRows + place_of(thread_index()))]) = octet;
  }

  DEVICE void run(Pipeline<TensorCoreTile>& pipeline) {
    pipeline.fetch_next();
    engine_.template run<kTurns>(pipeline, Operands{pipeline});
  }

  // Which element of an 8 x 8 product each register holds is fixed by the instruction.
  static DEVICE uint32_t row_of(int run) { return first_row() + 16 * run + (lane() & 2) * 4; }
  static DEVICE uint32_t column_of(int c) {
    return first_column() + c / 2 * 16 + lane() / 16 * 8 + c % 2 * 2 + lane() % 2;
  }
  DEVICE Float4 result(int c, int run) const {
    const float* sums = engine_.sums[c / 2][run] + c % 2 * 2;
    return {sums[0], sums[1], sums[4], sums[5]};
  }

 private:
  static constexpr int kOctets = kGroupSize / 8;
  // Spread so far apart, the staging fits between the multiplications.
  static constexpr Turns kTurns = {
      .ahead = kAhead, .first_quarter = 3 * kSquares / 4, .apart = 3 * kSquares / 4};

  static DEVICE uint32_t lane() { return thread_index() % kWarpSize; }
  static DEVICE uint32_t warp() { return thread_index() / kWarpSize; }
  // Of this lane's quarter. The quarters interleave in runs of four.
  static DEVICE uint32_t first_row() {
    return warp() / kWarpsAcross * 16 * kSquares + lane() / 4 % 2 * 4;
  }
  static DEVICE uint32_t first_column() {
    return warp() % kWarpsAcross * 16 * kSquares + lane() / 8 % 2 * 4;
  }

  // Of a row in shared memory. Eight neighbouring lanes then read, and write, all the banks.
  static DEVICE uint32_t place_of(uint32_t row) { return row ^ (row & 8) >> 2; }

  struct Operands {
    DEVICE Word4 a(int k, int square) const {
      const uint32_t column = first_column() + lane() % 4 + lane() / 16 * 8;
      return vector_at<Word4>(pipeline.activations()[4 * (k * kWidth + 16 * square + column)]);
    }
    DEVICE Word4 b(int k, int square) const {
      const uint32_t row = place_of(first_row() + lane() % 2 + lane() / 16 * 2 + (lane() & 2) * 4);
      return vector_at<Word4>(pipeline.weights()[4 * (k * kTileRows + 16 * square + row)]);
    }

    const Pipeline<TensorCoreTile>& pipeline;
  };

  TensorCoreEngine<kSquares, kOctets> engine_;
};

}  // namespace oldflame::kernels
