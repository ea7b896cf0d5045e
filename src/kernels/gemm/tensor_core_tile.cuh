// The general GEMM's tile for tensor cores; half_mainloop.cuh says what a tile does.
#pragma once

#include "half_operands.cuh"
#include "tensor_core_engine.cuh"

namespace oldflame::kernels {

// A warp has 64 rows, which are the engine's `a`, by 64 columns.
template <TileShape kShape, typename Left, typename Right, bool kScaled, bool kImplicit>
class TensorCoreTile {
  static constexpr int kOctets = kShape.depth / 8;

  // The lines of 128 positions' octets along the depth have one to spare, for the stores' banks.
  template <Along kAlong>
  static constexpr uint32_t offset_of(uint32_t depth, uint32_t position) {
    return 16 * (kAlong == Along::kDepth ? depth / 8 * 129 + position
                                         : depth_start(128, depth) + position / 8);
  }
  static constexpr uint32_t kLeftBytes = offset_of<Left::kAlong>(kShape.depth, 0);

 public:
  static constexpr uint32_t kStageBytes = kLeftBytes + offset_of<Right::kAlong>(kShape.depth, 0);
  static constexpr int kStages = 2;
  static constexpr int kStepsFetched = 2;
  static constexpr int kQuads = 32;

  DEVICE TensorCoreTile(const Left& left, const Right& right)
      : left_(opaque(kStageBytes + offset_of<Left::kAlong>(left.depth(), left.position()))),
        right_(opaque(kStageBytes + offset_of<Right::kAlong>(right.depth(), right.position()))),
        rows_(opaque(first_read<Left::kAlong>(64 * half_of_rows(), quarter_of_rows()))),
        columns_(opaque(first_read<Right::kAlong>(first_column(), quarter_of_columns()))) {}

  DEVICE void move(uint32_t bytes) {
    left_ -= bytes;
    right_ -= bytes;
    rows_ += bytes;
    columns_ += bytes;
  }

  DEVICE void stage_quarter(int quarter, char* stage, auto left, auto right) const {
    UNROLL for (int turn = quarter; turn < 2 * Left::kCount; turn += 4) {
      const int i = kStagesInOrder ? 2 * quarter + turn / 4 : turn;
      const int j = i % Left::kCount;
      if (i < Left::kCount) {
        vector_at<Word4>((stage + left_)[offset_of<Left::kAlong>(0, j * Left::kApart)]) = left(j);
      } else {
        char* own = stage + kLeftBytes +
                    (Left::kAlong == Right::kAlong && !Left::kGathers ? left_ : right_);
        vector_at<Word4>(own[offset_of<Right::kAlong>(0, j * Right::kApart)]) = right(j);
      }
    }
  }
  DEVICE void stage(char* stage, auto left, auto right) const {
    UNROLL for (int quarter = 0; quarter < 4; ++quarter)
      stage_quarter(quarter, stage, left, right);
  }

  DEVICE void run(auto& pipeline, char* stages) {
    engine_.template run<turns()>(pipeline, Operands{*this, stages});
  }

  DEVICE Float4 result(int i) const {
    const float* four = engine_.sums[i / 8][i / 2 % 4] + i % 2 * 4;
    return {four[0], four[1], four[2], four[3]};
  }
  static DEVICE uint32_t half_of_rows() { return thread_index() / 64; }
  static DEVICE void put(int i, Float4 sums, auto& pass) {
    using Float2 = float __attribute__((ext_vector_type(2)));
    const uint32_t row = first_of<Left::kAlong>(i / 8, quarter_of_rows(), upper()) + lane() % 2;
    const uint32_t column = first_column() + (lane() & 2) +
                            first_of<Right::kAlong>(i / 2 % 4, quarter_of_columns(), i % 2);
    vector_at<Float2>(pass.at(row, column)) = sums.lo;
    vector_at<Float2>(pass.at(row + 2, column)) = sums.hi;
  }

 private:
  // Of those tried, what takes the fewest cycles and does not spill.
  static constexpr bool kStagesInOrder = kScaled && !kImplicit && Left::kAlong == Along::kExtent;
  static constexpr Turns turns() {
    const auto staged_at = [](int first, int apart) {
      return Turns{.in_pairs = true, .first_quarter = first, .apart = apart, .fenced = true};
    };
    if (Left::kGathers) return staged_at(0, 1);
    if (kImplicit && kScaled) return staged_at(1, 3);
    return kImplicit && Right::kAlong == Along::kDepth ? staged_at(3, 3) : staged_at(1, 4);
  }

  static DEVICE uint32_t lane() { return thread_index() % kWarpSize; }
  static DEVICE uint32_t first_column() { return thread_index() / kWarpSize % 2 * 64; }
  // Which quarter of a square a lane joins, and whether it gives the last four of its eight.
  static DEVICE uint32_t quarter_of_rows() { return lane() / 8 % 2; }
  static DEVICE uint32_t quarter_of_columns() { return lane() / 4 % 2; }
  static DEVICE uint32_t upper() { return lane() / 16; }

  // Of those four, among the warp's 64.
  template <Along kAlong>
  static constexpr uint32_t first_of(uint32_t square, uint32_t quarter, uint32_t upper) {
    if (kAlong == Along::kDepth) return 16 * square + 8 * upper + 4 * quarter;
    return square / 2 * 32 + 16 * quarter + 8 * upper + square % 2 * 4;
  }

  template <Along kAlong>
  static DEVICE uint32_t first_read(uint32_t position, uint32_t quarter) {
    position += first_of<kAlong>(0, quarter, upper());
    if (kAlong == Along::kDepth) return offset_of<kAlong>(0, position + lane() % 4);
    return offset_of<kAlong>(lane() % 4, position);
  }
  template <Along kAlong>
  static DEVICE Word4 octet(char* first, int k, int i) {
    if (kAlong == Along::kDepth) return vector_at<Word4>(first[offset_of<kAlong>(8 * k, 16 * i)]);
    return vector_at<Word4>(first[offset_of<kAlong>(8 * k + i % 2 * 4, i / 2 * 32)]);
  }

  struct Operands {
    DEVICE Word4 a(int k, int i) const { return octet<Left::kAlong>(stages + tile.rows_, k, i); }
    DEVICE Word4 b(int k, int i) const {
      return octet<Right::kAlong>(stages + kLeftBytes + tile.columns_, k, i);
    }

    const TensorCoreTile& tile;
    char* stages;
  };

  // In bytes from the first stage: where this thread writes each operand, and where it reads them.
  uint32_t left_, right_, rows_, columns_;
  TensorCoreEngine<4, kOctets, Left::kAlong, Right::kAlong> engine_;
};

}  // namespace oldflame::kernels
