// The SIMT engine, in which each thread multiplies its own rows by its own columns with FMAs.
//
// An engine holds a thread's sums, and adds to them the products of operands in shared memory. The
// general GEMM and the quantised one each wrap it in a tile, which lays that memory out.
#pragma once

#include "../common/primitives.cuh"

namespace oldflame::kernels {

template <typename T>
using Quad = T __attribute__((ext_vector_type(4)));

// A thread's rows, or its columns, at one depth.
template <typename T, int kCount>
struct Fragment {
  static DEVICE Fragment at(const Quad<T>* first, int quads_apart) {
    Fragment fragment;
    UNROLL for (int i = 0; i < kCount / 4; ++i)
      fragment.quads[i] = first[i * quads_apart];
    return fragment;
  }
  DEVICE T operator[](int i) const { return quads[i / 4][i % 4]; }

  Quad<T> quads[kCount / 4];
};

// How products are dealt to registers, which decides the conflicts between their banks.
struct ProductOrder {
  // Vector loads and stores fix their registers' banks. If this is 1, sum r is that of row r ^ 1,
  // and so never shares a bank with it.
  int swap = 0;
  // A column's sums are taken in the order of their numbers XOR this, for even and for odd columns.
  int turns[2] = {};
};

template <typename T, int kRows, int kColumns>
class SimtEngine {
 public:
  template <ProductOrder kOrder = ProductOrder{}, typename Visit>
  static DEVICE void for_each_sum(Visit visit) {
    UNROLL for (int c = 0; c < kColumns; ++c) {
      UNROLL for (int turn = 0; turn < kRows; ++turn)
        visit(c, turn ^ (c % 2 == 0 ? kOrder.turns[0] : kOrder.turns[1]));
    }
  }

  // For one depth.
  template <ProductOrder kOrder>
  DEVICE void multiply(const auto& rows, const auto& columns) {
    for_each_sum<kOrder>([&](int c, int r) INLINED {
      const T row = bit_cast<T>(rows[r ^ kOrder.swap]);
      if constexpr (__is_same(T, uint64_t)) {
        sums[c][r] += row * columns[c];
      } else {
        sums[c][r] = __builtin_elementwise_fma(row, bit_cast<T>(columns[c]), sums[c][r]);
      }
    });
  }

  DEVICE Quad<T> quad(int c, int i) const {
    const T* first = sums[c] + 4 * i;
    return {first[0], first[1], first[2], first[3]};
  }

  T sums[kColumns][kRows] = {};
};

}  // namespace oldflame::kernels
