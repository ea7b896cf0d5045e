// The general GEMM's tile for the SIMT engine. It writes a step's slices to shared memory (stage),
// adds their products to the sums (multiply), and at the end writes a quarter of its columns at a
// time to shared memory (put), where quads of rows are taken from (get).
#pragma once

#include "operands.cuh"
#include "simt_engine.cuh"

namespace oldflame::kernels {

template <TileShape kShape, typename Format>
class SimtTile {
 public:
  using T = typename Format::Sum;
  using Order = Interleaving<kShape.threads / kShape.depth>;

  // The spare quad keeps lanes that run across the depth, or across columns, in different banks.
  struct Stage {
    Quad<T> rows[kShape.depth][kShape.rows / 4 + 1];
    Quad<T> columns[kShape.depth][kShape.columns / 4 + 1];
  };
  using Sums = Quad<T>[kShape.rows * kShape.columns / kShape.threads / 4];
  struct Pass {
    Quad<T> sums[kShape.columns / 4][kShape.rows / 4 + 1];
  };

  DEVICE SimtTile(const auto& left, const auto& right)
      : left_(sizeof(Stage::rows[0]) * left.depth + sizeof(Quad<T>) * left.lane),
        right_(sizeof(Stage::columns[0]) * right.depth + sizeof(Quad<T>) * right.lane),
        rows_(sizeof(Quad<T>) * first_row_quad()),
        columns_(sizeof(Quad<T>) * first_column_quad()) {}

  // From one stage to the other.
  DEVICE void move(uint32_t bytes) {
    left_ += bytes;
    right_ += bytes;
    rows_ += bytes;
    columns_ += bytes;
  }

  DEVICE void stage(DType type, const auto& left, const auto& right, Stage& to) const {
    Format::with_widener(type, [&](auto widen) INLINED {
      const auto put = [&](const auto& slice, Quad<T>* first) INLINED {
        UNROLL for (int q = 0; q < slice.kQuads; ++q) {
          const auto* raw = slice.raw + 4 * q;
          first[q * Order::kApart] = {widen(raw[0]), widen(raw[1]), widen(raw[2]), widen(raw[3])};
        }
      };
      put(left, moved(to.rows[0], left_));
      put(right, moved(to.columns[0], right_));
    });
  }

  DEVICE void multiply(Stage& from) {
    _Pragma("unroll kUnrolled") for (int k = 0; k < kShape.depth; ++k) {
      const auto rows = Fragment<T, 4 * kRowQuads>::at(moved(from.rows[k], rows_), kRowThreads);
      const auto columns =
          Fragment<T, 4 * kColumnQuads>::at(moved(from.columns[k], columns_), kColumnThreads);
      engine_.template multiply<kOrder>(rows, columns);
    }
  }

  DEVICE void take(Sums& sums) const {
    UNROLL for (int i = 0; i < kQuads; ++i)
      sums[i] = engine_.quad(i / kRowQuads, i % kRowQuads);
  }

  // Pass i has component i of each quad of columns.
  static DEVICE void put(const Sums& sums, int pass, Pass& to) {
    UNROLL for (int c = 0; c < kColumnQuads; ++c) {
      UNROLL for (int r = 0; r < kRowQuads; ++r) {
        to.sums[first_column_quad() + c * kColumnThreads][first_row_quad() + r * kRowThreads] =
            sums[(4 * c + pass) * kRowQuads + r];
      }
    }
  }
  static DEVICE uint32_t column_at(uint32_t pass, uint32_t slot) {
    return Order::index_at(slot, pass);
  }
  static DEVICE void get(const Pass& from, uint32_t quad, uint32_t slot, T (&values)[4]) {
    const Quad<T> held = from.sums[slot][quad];
    UNROLL for (int i = 0; i < 4; ++i)
      values[i] = held[i ^ kOrder.swap];
  }

 private:
  static constexpr int kQuads = sizeof(Sums) / sizeof(Quad<T>);
  static constexpr int kRowQuads = kQuads >= 8 ? 2 : 1;
  static constexpr int kColumnQuads = kQuads / kRowQuads / 4;
  static constexpr int kRowThreads = kShape.rows / 4 / kRowQuads;
  static constexpr int kColumnThreads = kShape.threads / kRowThreads;
  // A product of 64-bit integers is many instructions.
  static constexpr int kUnrolled = __is_same(T, uint64_t) ? 1 : kShape.depth;

  // The order of products that leaves ptxas the fewest register conflicts, as `make cost` counts.
  static constexpr int kSwap = sizeof(T) == 4 ? 1 : 0;
  static constexpr bool kToAndFro =
      __is_same(Format, Shorts<DType::kF16>) || __is_same(Format, Shorts<DType::kBF16>);
  static constexpr ProductOrder kOrder = {kSwap,
                                          {kSwap, kSwap ^ (kToAndFro ? 4 * kRowQuads - 1 : 0)}};

  // A warp has 8 quads of rows by 4 of columns. Lanes that differ in the lowest bit share their
  // rows and those that differ in the next their columns, which lets a 16-byte load serve both.
  static DEVICE uint32_t first_row_quad() {
    return thread_index() / 2 % 8 + thread_index() / 64 % (kRowThreads / 8) * 8;
  }
  static DEVICE uint32_t first_column_quad() {
    return thread_index() % 2 * 4 + thread_index() / 16 % 4 +
           thread_index() / 64 / (kRowThreads / 8) * 8;
  }

  // In bytes from the first stage: where this thread writes each operand, and where it reads them.
  uint32_t left_, right_, rows_, columns_;
  SimtEngine<T, 4 * kRowQuads, 4 * kColumnQuads> engine_;
};

}  // namespace oldflame::kernels
