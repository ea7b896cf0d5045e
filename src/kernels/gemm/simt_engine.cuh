// The SIMT engine, in which each thread multiplies its own rows by its own columns with FMAs.
//
// An engine writes a step's slices to shared memory (stage), adds their products to its sums
// (multiply), and at the end writes a quarter of its columns at a time to shared memory (put),
// where quads of rows are taken from (get).
#pragma once

#include "operands.cuh"

namespace oldflame::kernels {

template <TileShape kShape, typename Format>
class SimtEngine {
 public:
  using T = typename Format::Sum;
  using Order = Interleaving<kShape.threads / kShape.depth>;

  // The spare quad keeps lanes that run across the depth, or across columns, in different banks.
  struct Stage {
    Quad<T> rows[kShape.depth][kShape.rows / 4 + 1];
    Quad<T> columns[kShape.depth][kShape.columns / 4 + 1];
  };
  struct Pass {
    Quad<T> sums[kShape.columns / 4][kShape.rows / 4 + 1];
  };

  DEVICE SimtEngine(const auto& left, const auto& right)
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
      Quad<T> rows[kRowQuads];
      Quad<T> columns[kColumnQuads];
      UNROLL for (int r = 0; r < kRowQuads; ++r)
        rows[r] = moved(from.rows[k], rows_)[r * kRowThreads];
      UNROLL for (int c = 0; c < kColumnQuads; ++c)
        columns[c] = moved(from.columns[k], columns_)[c * kColumnThreads];
      UNROLL for (int c = 0; c < 4 * kColumnQuads; ++c) {
        UNROLL for (int turn = 0; turn < 4 * kRowQuads; ++turn) {
          const int r = kToAndFro && c % 2 == 1 ? 4 * kRowQuads - 1 - turn : turn;
          Quad<T>& quad = sums[c * kRowQuads + r / 4];
          const int at = r % 4 ^ kSwap;
          quad[at] = multiply_add(rows[r / 4][r % 4], columns[c / 4][c % 4], quad[at]);
        }
      }
    }
  }

  // Pass i has component i of each quad of columns.
  DEVICE void put(int pass, Pass& to) const {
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
      values[i] = held[i ^ kSwap];
  }

 private:
  static constexpr int kQuads = kShape.rows * kShape.columns / kShape.threads / 4;
  static constexpr int kRowQuads = kQuads >= 8 ? 2 : 1;
  static constexpr int kColumnQuads = kQuads / kRowQuads / 4;
  static constexpr int kRowThreads = kShape.rows / 4 / kRowQuads;
  static constexpr int kColumnThreads = kShape.threads / kRowThreads;
  // A product of 64-bit integers is many instructions.
  static constexpr int kUnrolled = __is_same(T, uint64_t) ? 1 : kShape.depth;
  // Vector loads and stores fix their registers' banks. With neighbours swapped, a sum never shares
  // a bank with the row that it is multiplied by.
  static constexpr int kSwap = sizeof(T) == 4 ? 1 : 0;

  // The order of products that leaves ptxas the fewest register conflicts, as `make cost` counts.
  static constexpr bool kToAndFro =
      __is_same(Format, Shorts<DType::kF16>) || __is_same(Format, Shorts<DType::kBF16>);

  static DEVICE T multiply_add(T a, T b, T sum) {
    if constexpr (__is_same(T, uint64_t)) {
      return a * b + sum;
    } else {
      return fma(a, b, sum);
    }
  }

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

 public:
  Quad<T> sums[kQuads] = {};
};

}  // namespace oldflame::kernels
