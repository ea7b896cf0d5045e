// The products of attention's backward pass on Volta's tensor cores.
//
// A block keeps its own rows of two tensors in shared memory, and brings in 32 columns of two
// others for each step. A warp has 16 or 32 of the rows, and works on squares of 16 x 16, a quarter
// to each of its four products. Everything lies as [octet][row or column], which has no bank
// conflicts, in at most 48 KiB.
#pragma once

#include "../common/elements.cuh"
#include "flash_sdpa.hpp"
#include "square_product.cuh"

namespace oldflame::kernels {

// From some row on, of which `count` exist, each of `size` 16-bit elements.
struct HalfRows {
  DEVICE HalfRows(const HeadMatrices& of, int32_t row, int32_t rows, uint32_t head, uint32_t batch,
                  int32_t its_size)
      : data(of.elements.data),
        first(of.at(row, head, batch)),
        step(of.step),
        count(rows - row),
        size(its_size) {}

  DEVICE Address at(int32_t row, int32_t element) const {
    return data + 2ULL * (first + row * step + element);
  }

  Address data;
  uint32_t first, step;
  int32_t count, size;
};

template <int kWidth>
class GradientSquares {
 public:
  static constexpr int kBlockRows = sdpa_tensor_core_rows(kWidth);
  static constexpr int kWarpRows = kBlockRows * kWarpSize / kSdpaThreads;
  static constexpr int kSquares = kWarpRows / 16;
  // A thread's scores are in rows own_row() + row_offset(r) and columns own_column() + 4 c.
  static constexpr int kRows = 2 * kSquares;
  static constexpr int kColumns = kSdpaStep / 4;
  using Scores = float[kRows][kColumns];
  using Sums = float[kRows][kWidth / 4];
  using Octets = Word4[kWidth / 32];  // a thread's share of 32 rows or columns
  using Fours = Word2[kSquares][kColumns / 2];

  // Which elements of a product a lane holds is fixed by the instruction.
  static DEVICE int32_t warp_row() { return thread() / kWarpSize * kWarpRows; }
  static DEVICE int32_t own_row() {
    const uint32_t lane = thread();
    return lane / kWarpSize * kWarpRows + (lane & 5) + (lane & 16) / 2;
  }
  static constexpr int row_offset(int r) { return r / 2 * 16 + r % 2 * 2; }
  static DEVICE int32_t own_column() {
    const uint32_t lane = thread();
    return (lane & 8) / 4 + (lane & 2) / 2;
  }
  static DEVICE float greatest_of_row(float x) {
    x = max(x, shuffle_xor(x, 2));
    return max(x, shuffle_xor(x, 8));
  }

  // `which` is 0 for the queries or keys, and 1 for the output's gradient or the values.
  // prepare(octets) makes halves of what was read.
  template <typename Prepare>
  static DEVICE void stage_rows(int which, const HalfRows& from, Prepare prepare) {
    Octets octets[kBlockRows / 32];
    UNROLL for (int i = 0; i < kBlockRows / 32; ++i)
      fetch(octets[i], from, 32 * i + staged_slot());
    UNROLL for (int i = 0; i < kBlockRows / 32; ++i) {
      prepare(octets[i]);
      stage<kBlockRows>(rows(which) + 32 * i, octets[i]);
    }
  }

  // Columns are shuffled within eights, so that those whose scores a lane holds are evenly spaced.
  static DEVICE void fetch_columns(Octets& octets, const HalfRows& from) {
    const uint32_t own = thread();
    fetch(octets, from, own / kWarpSize * 8 + own % 2 * 4 + own / 2 % 4);
  }
  static DEVICE void stage_columns(int which, const Octets& octets) {
    stage<kSdpaStep>(columns(which), octets);
  }

  // Of each row with each column, over `size` elements.
  static DEVICE void find_dots(int which, int32_t size, Scores& dots) {
    const uint32_t lane = thread();
    const Word4* const left =
        rows(which) + lane / kWarpSize * kWarpRows + lane % 8 + (lane & 16) / 2;
    const Word4* const right = columns(which) + lane % 4 + (lane & 24) / 2;
    UNROLL for (int i = 0; i < kRows * kColumns; ++i)
      dots[i / kColumns][i % kColumns] = 0;
    const auto add_octets = [&]<int kFirst, int kEnd>() INLINED {
      UNROLL for (int octet = kFirst; octet < kEnd; ++octet) {
        Word4 a[kSquares];
        UNROLL for (int i = 0; i < kSquares; ++i)
          a[i] = left[octet * kBlockRows + 16 * i];
        UNROLL for (int j = 0; j < kSdpaStep / 16; ++j) {
          const Word4 b = right[octet * kSdpaStep + 16 * j];
          UNROLL for (int i = 0; i < kSquares; ++i)
            multiply_square<false>(dots, i, 4 * j, a[i].lo, b.lo);
          UNROLL for (int i = 0; i < kSquares; ++i)
            multiply_square<false>(dots, i, 4 * j, a[i].hi, b.hi);
        }
      }
    };
    // Five eighths of the width are Stable Diffusion's 40 and 80.
    constexpr int kShort = kWidth / 8 * 5 / 8;
    add_octets.template operator()<0, kShort>();
    if (size > 8 * kShort) add_octets.template operator()<kShort, kWidth / 8>();
  }

  // Two lanes that each hold two columns of two rows trade, to hold four columns of one row.
  static DEVICE void narrow(const Scores& scores, Fours& fours) {
    const bool second = (thread() & 2) != 0;
    UNROLL for (int i = 0; i < kSquares * kColumns / 2; ++i) {
      const int square = i % kSquares;
      const int c = i / kSquares * 2;
      const uint32_t upper = make_half2(scores[2 * square][c], scores[2 * square][c + 1]);
      const uint32_t lower = make_half2(scores[2 * square + 1][c], scores[2 * square + 1][c + 1]);
      const uint32_t traded = traded_with(second ? upper : lower, 2);
      fours[square][c / 2] = {second ? traded : upper, second ? lower : traded};
    }
  }

  // Adds the columns, each weighted by its score.
  static DEVICE void add_columns(int which, int32_t size, const Fours& fours, Sums& sums) {
    const uint32_t lane = thread();
    const uint32_t first = lane / 8 % 4 * kSdpaStep + (lane & 8) / 2 + lane % 4;
    // Of each eight columns, a product first takes the four whose scores it holds, then its
    // neighbour's.
    Word2 all[kColumns][kSquares];
    UNROLL for (int i = 0; i < kSquares * kColumns / 2; ++i) {
      const Word2 four = fours[i % kSquares][i / kSquares];
      all[i / kSquares * 2][i % kSquares] = four;
      all[i / kSquares * 2 + 1][i % kSquares] = {traded_with(four.x, 8), traded_with(four.y, 8)};
    }
    const auto add_elements = [&]<int kFirst, int kEnd>() INLINED {
      UNROLL for (int four = 0; four < kColumns; ++four) {
        const Word4* const own = columns(which) + (first ^ four % 2 * 4) + four / 2 * 8;
        UNROLL for (int n = kFirst / 32; n < kEnd / 32; ++n) {
          const Word4 b = own[4 * n * kSdpaStep];
          UNROLL for (int i = 0; i < kSquares; ++i) {
            multiply_square<true>(sums, i, 8 * n, all[four][i], b.lo);
            multiply_square<true>(sums, i, 8 * n + 4, all[four][i], b.hi);
          }
        }
      }
    };
    constexpr int kShort = kWidth == 128 ? 96 : kWidth;
    add_elements.template operator()<0, kShort>();
    if (size > kShort) add_elements.template operator()<kShort, kWidth>();
  }

  // factor(r) multiplies row r.
  template <DType kType, typename Factor>
  static DEVICE void write(const Sums& sums, const HalfRows& to, Factor factor) {
    const uint32_t lane = thread();
    const int32_t first = (lane & 8) + (lane & 2);
    UNROLL for (int r = 0; r < kRows; ++r) {
      const int32_t row = own_row() + row_offset(r);
      if (row >= to.count) continue;
      const Address own = to.at(row, first);
      const float by = factor(r);
      UNROLL for (int i = 0; i < kWidth / 4; i += 2) {
        const int element = i / 8 * 32 + i / 2 % 2 * 16 + i / 4 % 2 * 4;
        if (first + element >= to.size) continue;
        const float low = sums[r][i] * by, high = sums[r][i + 1] * by;
        store(own + 2 * element, kType == DType::kF16 ? make_half2(low, high)
                                                      : uint32_t{narrow_to_bfloat(high)} << 16 |
                                                            narrow_to_bfloat(low));
      }
    }
  }

 private:
  // What follows from it is worked out where it is used, and so takes no register in between.
  static DEVICE uint32_t thread() { return opaque(thread_index()); }
  static DEVICE uint32_t traded_with(uint32_t word, int lanes) {
    return as_word(shuffle_xor(as_float(word), lanes));
  }
  static DEVICE uint32_t staged_slot() {
    const uint32_t own = thread();
    return own / kWarpSize * 8 + own % 8;
  }

  static DEVICE Word4* rows(int which) {
    static SHARED Word4 octets[2][kWidth / 8 * kBlockRows];
    return octets[which];
  }
  static DEVICE Word4* columns(int which) {
    static SHARED Word4 octets[2][kWidth / 8 * kSdpaStep];
    return octets[which];
  }

  static DEVICE void fetch(Octets& octets, const HalfRows& from, int32_t row) {
    const int32_t first = thread() & 24;
    const Address own = from.at(row, first);
    const int32_t left = row < from.count ? from.size - first : 0;
    UNROLL for (int n = 0; n < kWidth / 32; ++n)
      octets[n] = 32 * n < left ? fetch4(own + 64 * n) : Word4{};
  }
  template <int kPitch>
  static DEVICE void stage(Word4* to, const Octets& octets) {
    to += thread() / 8 % 4 * kPitch + staged_slot();
    UNROLL for (int n = 0; n < kWidth / 32; ++n)
      to[4 * n * kPitch] = octets[n];
  }
};

}  // namespace oldflame::kernels
