// One tensor-core product, as attention's forward and backward kernels keep its sums.
#pragma once

#include "../common/primitives.cuh"

namespace oldflame::kernels {

// Adds to four columns, from `first` on, of both of a square's rows.
template <bool kByDepth, int kRows, int kColumns>
DEVICE void multiply_square(float (&sums)[kRows][kColumns], int square, int first, Word2 a,
                            Word2 b) {
  const auto at = [&](int i) INLINED -> float& {
    return sums[2 * square + i / 2 % 2][first + i / 4 * 2 + i % 2];
  };
  float eight[8];
  UNROLL for (int i = 0; i < 8; ++i)
    eight[i] = at(i);
  kByDepth ? multiply_rows_by_rows(eight, a, b) : multiply_8x8x4(eight, a, b);
  UNROLL for (int i = 0; i < 8; ++i)
    at(i) = eight[i];
}

}  // namespace oldflame::kernels
