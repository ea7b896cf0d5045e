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
    uint32_t pairs[kWeightWords];
    weights.template to_halves<scales_rows(kArithmetic, kType)>(scale, pairs);
    UNROLL for (int k = 0; k < kOctets; ++k) {
      vector_at<Word4>(shared[4 * (k * kTileRows + place_of(thread_index()))]) = {
          pairs[4 * k], pairs[4 * k + 1], pairs[4 * k + 2], pairs[4 * k + 3]};
    }
  }

  // The barrier comes before a step's last octet, whose products then cover the next step's loads.
  DEVICE void run(Pipeline<TensorCoreTile>& pipeline) {
    Fragments next(pipeline, 0);
    NO_UNROLL do {
      UNROLL for (int k = 0; k < kOctets; ++k) {
        const Fragments present = next;
        if (k == kOctets - 1) pipeline.advance();
        next = Fragments(pipeline, (k + 1) % kOctets);
        if (k == kOctets - 2) pipeline.stage_next();
        multiply(present);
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

  // One octet of a row and of a column of each square.
  struct Fragments {
    DEVICE Fragments(const Pipeline<TensorCoreTile>& pipeline, int k) {
      const uint32_t row = place_of(first_row() + lane() % 2 + lane() / 16 * 2 + (lane() & 2) * 4);
      const uint32_t column = first_column() + lane() % 4 + lane() / 16 * 8;
      UNROLL for (int i = 0; i < kSquares; ++i) {
        rows[i] = vector_at<Word4>(pipeline.weights()[4 * (k * kTileRows + 16 * i + row)]);
        columns[i] = vector_at<Word4>(pipeline.activations()[4 * (k * kWidth + 16 * i + column)]);
      }
    }

    Word4 rows[kSquares], columns[kSquares];
  };

  DEVICE void multiply(const Fragments& f) {
    UNROLL for (int i = 0; i < kSquares * kSquares; ++i) {
      const int c = i / kSquares, r = i % kSquares;
      multiply_8x8x4(sums_[c][r], f.columns[c].lo, f.rows[r].lo);
    }
    UNROLL for (int i = 0; i < kSquares * kSquares; ++i) {
      const int c = i / kSquares, r = i % kSquares;
      multiply_8x8x4(sums_[c][r], f.columns[c].hi, f.rows[r].hi);
    }
  }

  float sums_[kSquares][kSquares][8] = {};
};

}  // namespace oldflame::kernels
