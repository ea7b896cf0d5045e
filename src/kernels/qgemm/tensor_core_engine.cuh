// The quantised GEMM's engine for Volta's tensor cores; pipeline.cuh says what an engine does.
#pragma once

#include "pipeline.cuh"

namespace oldflame::kernels {

// A warp has 64 rows by 64 columns of a wide tile, or 32 by 32 of a narrow one, in squares of
// 16 x 16. Its four sets of eight lanes each take a quarter of a square. Shared memory holds an
// octet of halves (16 bytes) for each row or column, which feeds two instructions.
//
// The weights are the instruction's second operand, because a thread's results are four wide along
// that one, and so can be a run of rows.
template <DType kType, int kWidth>
class TensorCoreTile {
  static constexpr int kWarpsAcross = kWidth == kTileRows ? 2 : 1;
  static constexpr int kSquares = kWidth / kWarpsAcross / 16;  // each way, in a warp

 public:
  using Weights = WeightsOf<kType>;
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
    uint32_t pairs[kWeightWords];
    weights.template to_halves<scales_rows(kArithmetic, kType)>(scale, pairs);
    vector_at<Word4>(shared[4 * (k * kTileRows + place_of(thread_index()))]) = {
        pairs[4 * k], pairs[4 * k + 1], pairs[4 * k + 2], pairs[4 * k + 3]};
  }

  // A turn multiplies one octet of one square's columns by all the warp's rows. Loads run kAhead
  // turns before their use, and so does the barrier, whose wait the last turns then cover.
  DEVICE void run(Pipeline<TensorCoreTile>& pipeline) {
    Word4 rows[2][kSquares], columns[kTurns];
    const auto load = [&](int turn) INLINED {
      const int k = turn / kSquares;
      columns[turn] = column_octet(pipeline.activations(), k, turn % kSquares);
      if (turn % kSquares != 0) return;
      UNROLL for (int r = 0; r < kSquares; ++r)
        rows[k % 2][r] = row_octet(pipeline.weights(), k, r);
    };
    pipeline.fetch_next();
    UNROLL for (int turn = 0; turn < kAhead; ++turn)
      load(turn);
    NO_UNROLL do {
      UNROLL for (int turn = 0; turn < kTurns; ++turn) {
        if (turn == kQuarterTurns) pipeline.template stage_next_quarter<0>();
        if (turn == 2 * kQuarterTurns) pipeline.template stage_next_quarter<1>();
        if (turn == 3 * kQuarterTurns) pipeline.template stage_next_quarter<2>();
        if (turn == 4 * kQuarterTurns) pipeline.template stage_next_quarter<3>();
        if (turn == kTurns - kAhead) pipeline.advance();
        load((turn + kAhead) % kTurns);
        multiply(sums_[turn % kSquares], columns[turn], rows[turn / kSquares % 2]);
      }
    } while (pipeline.has_step());
  }

  // Which element of an 8 x 8 product each register holds is fixed by the instruction.
  static DEVICE uint32_t row_of(int run) { return first_row() + 16 * run + (lane() & 2) * 4; }
  static DEVICE uint32_t column_of(int c) {
    return first_column() + c / 2 * 16 + lane() / 16 * 8 + c % 2 * 2 + lane() % 2;
  }
  DEVICE Float4 result(int c, int run) const {
    const float* sums = sums_[c / 2][run] + c % 2 * 2;
    return {sums[0], sums[1], sums[4], sums[5]};
  }

 private:
  static constexpr int kOctets = kGroupSize / 8;
  static constexpr int kTurns = kOctets * kSquares;
  static constexpr int kAhead = kType == DType::kQ3_K ? 1 : 2;  // which would spill
  // Spread so far apart, the staging fits between the multiplications.
  static constexpr int kQuarterTurns = 3 * kSquares / 4;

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

  static DEVICE Word4 row_octet(uint32_t* weights, int k, int square) {
    const uint32_t row = place_of(first_row() + lane() % 2 + lane() / 16 * 2 + (lane() & 2) * 4);
    return vector_at<Word4>(weights[4 * (k * kTileRows + 16 * square + row)]);
  }
  static DEVICE Word4 column_octet(uint32_t* activations, int k, int square) {
    const uint32_t column = first_column() + lane() % 4 + lane() / 16 * 8;
    return vector_at<Word4>(activations[4 * (k * kWidth + 16 * square + column)]);
  }

  static DEVICE void multiply(float (&sums)[kSquares][8], Word4 column,
                              const Word4 (&rows)[kSquares]) {
    UNROLL for (int r = 0; r < kSquares; ++r)
      multiply_8x8x4(sums[r], column.lo, rows[r].lo);
    UNROLL for (int r = 0; r < kSquares; ++r)
      multiply_8x8x4(sums[r], column.hi, rows[r].hi);
  }

  float sums_[kSquares][kSquares][8] = {};
};

}  // namespace oldflame::kernels
