// A small triangular solve (TRSM), which the gated delta rule's chunked form needs.
#include "../common/primitives.cuh"
#include "solve_triangular.hpp"

namespace oldflame::kernels {

// A block is one warp, and each of its threads substitutes forwards down one column.
KERNEL(kTriangleThreads, 4) solve_triangular(SolveTriangularParams p, uint32_t first_block) {
  static SHARED float solved[kMaxTriangleRows][kTriangleThreads];
  static SHARED float factors[kMaxTriangleRows];
  uint32_t batch = block_index(first_block);
  const uint32_t column = p.column_blocks.take(batch) * kTriangleThreads + thread_index();
  const Address matrix = p.matrix.at(batch);
  const Address right = p.right.at(batch) + 4ULL * column;
  const Address out = p.out.at(batch) + 4ULL * column;
  NO_UNROLL for (uint32_t row = 0; row < p.rows; ++row) {
    float rest = column < p.columns ? load<float>(right + row * p.right_stride) : 0;
    NO_UNROLL for (uint32_t i = thread_index(); i <= row; i += kTriangleThreads) {
      factors[i] = load<float>(matrix + row * p.matrix_stride + 4ULL * i);
    }
    sync_block();
    _Pragma("unroll 4") for (uint32_t i = 0; i < row; ++i) {
      rest = fma(-factors[i], solved[i][thread_index()], rest);
    }
    rest /= factors[row];
    solved[row][thread_index()] = rest;
    if (column < p.columns) store(out + row * p.out_stride, rest);
    sync_block();
  }
}

}  // namespace oldflame::kernels
