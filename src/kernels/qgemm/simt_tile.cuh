// What the SIMT engines of the quantised GEMM share: each thread has 8 rows by 4 or 8 columns.
#pragma once

#include "pipeline.cuh"

namespace oldflame::kernels {

// Shared memory holds rows of one word for each weight row, and rows of one word for each column. A
// thread's rows and columns come in runs of four, so that a warp's 16-byte loads have no conflicts.
// Lanes 2i and 2i + 1 share their rows, and lanes two apart their columns, which halves the cycles
// that such a load takes.
template <int kWidth>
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
  DEVICE Float4 result(int c, int run) const {
    const float* sums = sums_[c] + 4 * run;
    return {sums[0], sums[1], sums[2], sums[3]};
  }

 protected:
  static constexpr int kRows = 4 * kRuns;

  template <int kCount>
  struct Words {
    DEVICE uint32_t operator[](int i) const { return vectors[i / 4][i % 4]; }
    Word4 vectors[kCount / 4];
  };

  static DEVICE Words<kRows> rows_at(uint32_t* weights, int k) {
    uint32_t* first = weights + k * kTileRows + row_of(0);
    return {{vector_at<Word4>(first[0]), vector_at<Word4>(first[kTileRows / 2])}};
  }
  static DEVICE Words<kColumns> columns_at(uint32_t* activations, int k) {
    uint32_t* first = activations + k * kTileColumns + column_of(0);
    Words<kColumns> words;
    UNROLL for (int i = 0; i < kColumns / 4; ++i)
      words.vectors[i] = vector_at<Word4>(first[32 * i]);
    return words;
  }

  template <typename Visit>
  static DEVICE void for_each_sum(Visit visit) {
    UNROLL for (int c = 0; c < kColumns; ++c) {
      UNROLL for (int r = 0; r < kRows; ++r)
        visit(c, r);
    }
  }

  float sums_[kColumns][kRows] = {};
};

}  // namespace oldflame::kernels
