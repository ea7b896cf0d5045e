// What the SIMT tiles of the quantised GEMM share: each thread has 8 rows by 4 or 8 columns.
#pragma once

#include "../gemm/simt_engine.cuh"
#include "pipeline.cuh"

namespace oldflame::kernels {

// Shared memory holds rows of one word for each weight row, and rows of one word for each column. A
// thread's rows and columns come in runs of four, so that a warp's 16-byte loads have no conflicts.
// Lanes 2i and 2i + 1 share their rows, and lanes two apart their columns, which halves the cycles
// that such a load takes.
template <int kWidth, typename Engine = SimtEngine<float, 8, kWidth / 8>>
class SimtTile {
 public:
  static constexpr int kTileColumns = kWidth;
  static constexpr int kColumns = kTileColumns / 8;
  static constexpr int kRuns = 2;

  static DEVICE uint32_t row_of(int run) {
    return run * kTileRows / 2 + thread_index() / 2 % 16 * 4;
  }
  static DEVICE uint32_t column_of(int c) {
    return c / 4 * 32 + thread_index() / kWarpSize * 8 + thread_index() % 2 * 4 + c % 4;
  }
  DEVICE Float4 result(int c, int run) const { return engine_.quad(c, run); }

 protected:
  static constexpr int kRows = 4 * kRuns;

  static DEVICE Fragment<uint32_t, kRows> rows_at(uint32_t* weights, int k) {
    uint32_t* first = weights + k * kTileRows + row_of(0);
    return Fragment<uint32_t, kRows>::at(&vector_at<Word4>(*first), kTileRows / 8);
  }
  static DEVICE Fragment<uint32_t, kColumns> columns_at(uint32_t* activations, int k) {
    uint32_t* first = activations + k * kTileColumns + column_of(0);
    return Fragment<uint32_t, kColumns>::at(&vector_at<Word4>(*first), 8);
  }

  Engine engine_;
};

}  // namespace oldflame::kernels
