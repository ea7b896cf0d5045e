// The engine for the P100's half2; simt_engine.cuh says what an engine does. A lane multiplies an
// octet of rows, two at a time, by an octet of columns. Only one step's products are added in FP16.
#pragma once

#include "half_operands.cuh"

namespace oldflame::kernels {

// Of each 64 rows or columns, octet i has quad i and quad i + 8.
class Half2Engine {
  static constexpr TileShape kShape = kHalf2Tile;

 public:
  using Order = Interleaving<kShape.threads / kShape.depth>;

  // The spare octet or quad keeps neighbouring depths, and columns, in different banks.
  struct Stage {
    Word4 rows[kShape.depth][kShape.rows / 8 + 1];
    Word4 columns[kShape.depth][kShape.columns / 8 + 1];
  };
  struct Pass {
    Float4 sums[kShape.columns / 4][kShape.rows / 4 + 1];
  };

  DEVICE Half2Engine(const auto& left, const auto& right)
      : left_(sizeof(Stage::rows[0]) * left.depth + sizeof(Word4) * left.lane),
        right_(sizeof(Stage::columns[0]) * right.depth + sizeof(Word4) * right.lane),
        rows_(sizeof(Word4) * row_octet()),
        columns_(sizeof(Word4) * column_octet()) {}

  DEVICE void move(uint32_t bytes) {
    left_ += bytes;
    right_ += bytes;
    rows_ += bytes;
    columns_ += bytes;
  }

  DEVICE void stage(DType /*type*/, const auto& left, const auto& right, Stage& to) const {
    stage_octets(left, moved(to.rows[0], left_));
    stage_octets(right, moved(to.columns[0], right_));
  }

  DEVICE void multiply(Stage& from) {
    uint32_t pairs[8][4];
    UNROLL for (int k = 0; k < kShape.depth; ++k) {
      const Word4 rows = *moved(from.rows[k], rows_);
      const Word4 columns = *moved(from.columns[k], columns_);
      UNROLL for (int r = 0; r < 4; ++r) {
        UNROLL for (int turn = 0; turn < 8; ++turn) {
          // To and fro, which leaves ptxas the fewest register conflicts.
          const int c = r % 2 == 1 ? 7 - turn : turn;
          const uint32_t column = broadcast_half(columns[c / 2], c % 2);
          pairs[c][r] =
              k == 0 ? multiply_half2(rows[r], column) : fma_half2(rows[r], column, pairs[c][r]);
        }
      }
    }
    UNROLL for (int i = 0; i < 64; ++i)
      sums[i / 4][i % 4] += widen_half(pairs[i / 8][i % 8 / 2], i % 2);
  }

  // Pass i has component i of each quad of columns.
  DEVICE void put(int pass, Pass& to) const {
    UNROLL for (int i = 0; i < 4; ++i) {
      const int c = i / 2, r = i % 2;
      to.sums[column_octet() + 8 * c][row_octet() % 8 + row_octet() / 8 * 16 + 8 * r] =
          sums[2 * (4 * c + pass) + r];
    }
  }
  static DEVICE uint32_t column_at(uint32_t pass, uint32_t slot) {
    return Order::index_at(slot, pass);
  }
  static DEVICE void get(const Pass& from, uint32_t quad, uint32_t slot, float (&values)[4]) {
    const Float4 held = from.sums[slot][quad];
    UNROLL for (int i = 0; i < 4; ++i)
      values[i] = held[i];
  }

  Float4 sums[16] = {};

 private:
  static_assert(kShape.rows == 128 && kShape.columns == 64 && Order::kApart == 8);

  // Lanes share loads as those of SimtEngine do.
  static DEVICE uint32_t row_octet() { return thread_index() / 2 % 8 + thread_index() / 64 * 8; }
  static DEVICE uint32_t column_octet() { return thread_index() % 2 * 4 + thread_index() / 16 % 4; }

  // In bytes from the first stage: where this thread writes each operand, and where it reads them.
  uint32_t left_, right_, rows_, columns_;
};

}  // namespace oldflame::kernels
