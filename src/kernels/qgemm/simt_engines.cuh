// The SIMT engines of the quantised GEMM, which give each thread 8 rows by 4 or 8 columns: FP32,
// half2 and DP4A.
//
// An engine writes a step's weights to shared memory (stage), adds the step's products to its sums
// (multiply), and at the end writes the sums to shared memory, 32 columns at a time (put_results),
// where result_index() finds them. It takes its steps in rounds, and settles its sums after each.
#pragma once

#include "dequantize_tile.cuh"
#include "scaling.cuh"

namespace oldflame::kernels {

inline constexpr int kPassColumns = 32;

// Shared memory holds rows of one word for each weight row, and rows of one word for each column. A
// thread's rows and columns come in runs of four, so that a warp's 16-byte loads have no conflicts.
template <int kTileColumns>
class SimtTile {
 public:
  static constexpr int kRoundSteps = 1;
  DEVICE void settle() {}

  // Vector loads and stores fix their registers' banks. With neighbouring rows swapped here, a sum
  // never shares a bank with the weight that it is multiplied by. Volta's banks have room for both.
  static constexpr uint32_t kSwap = kTarget < 70 ? 1 : 0;
  static DEVICE uint32_t result_index(uint32_t row, uint32_t column) {
    return column * kTileRows + (row ^ kSwap);
  }

  DEVICE void put_results(int pass, uint32_t* shared) const {
    UNROLL for (int c = 0; c < 4; ++c) {
      UNROLL for (int run = 0; run < 2; ++run) {
        const float* sums = sums_[4 * pass + c] + 4 * run;
        const uint32_t row = run * kTileRows / 2 + first_row() + kSwap;
        vector_at<Float4>(shared[result_index(row, first_column() + c)]) = {
            sums[0 ^ kSwap], sums[1 ^ kSwap], sums[2 ^ kSwap], sums[3 ^ kSwap]};
      }
    }
  }

 protected:
  static constexpr int kRows = 8;
  static constexpr int kColumns = kTileColumns / 8;

  template <int kCount>
  struct Words {
    DEVICE uint32_t operator[](int i) const { return vectors[i / 4][i % 4]; }
    Word4 vectors[kCount / 4];
  };

  static DEVICE uint32_t first_row() { return thread_index() % 16 * 4; }
  static DEVICE uint32_t first_column() { return thread_index() / 16 * 4; }

  static DEVICE Words<kRows> rows_at(uint32_t* weights, int k) {
    uint32_t* first = weights + k * kTileRows + first_row();
    return {{vector_at<Word4>(first[0]), vector_at<Word4>(first[kTileRows / 2])}};
  }
  static DEVICE Words<kColumns> columns_at(uint32_t* activations, int k) {
    Words<kColumns> words;
    UNROLL for (int i = 0; i < kColumns / 4; ++i) {
      words.vectors[i] =
          vector_at<Word4>(activations[k * kTileColumns + i * kPassColumns + first_column()]);
    }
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

template <typename Weights>
class FloatTile : public SimtTile<tile_columns(kTarget, Arithmetic::kFloat)> {
 public:
  static constexpr int kWeightWords = kGroupSize;
  static constexpr int kScaleLog2 = Weights::kScaleLog2;

  static DEVICE void stage(const Weights& weights, float /*scale*/, uint32_t* shared) {
    weights.to_floats([&](int k, float w) { shared[k * kTileRows + thread_index()] = as_word(w); });
  }

  DEVICE void multiply(uint32_t* weights, uint32_t* activations, int /*step_of_round*/) {
    // Unrolled further, the loop would outgrow the instruction cache.
    constexpr int kUnrolled = 16;
    NO_UNROLL for (int first = 0; first < kGroupSize; first += kUnrolled) {
      UNROLL for (int k = 0; k < kUnrolled; ++k) {
        const auto w = rows_at(weights + first * kTileRows, k);
        const auto x = columns_at(activations + first * 8 * kColumns, k);
        for_each_sum(
            [&](int c, int r) { sums_[c][r] = fma(as_float(w[r]), as_float(x[c]), sums_[c][r]); });
      }
    }
  }
};

// Each half of a word sums alternate products, and the two are settled into FP32 after each round.
template <typename Weights>
class Half2Tile : public SimtTile<tile_columns(kTarget, Arithmetic::kHalf2)> {
 public:
  static constexpr int kRoundSteps = 2;
  static constexpr int kWeightWords = kGroupSize / 2;
  static constexpr int kScaleLog2 = 0;

  static DEVICE void stage(const Weights& weights, float scale, uint32_t* shared) {
    uint32_t pairs[kWeightWords];
    weights.template to_halves<true>(scale, pairs);
    UNROLL for (int k = 0; k < kWeightWords; ++k)
      shared[k * kTileRows + thread_index()] = pairs[k];
  }

  DEVICE void multiply(uint32_t* weights, uint32_t* activations, int step_of_round) {
    UNROLL for (int k = 0; k < kWeightWords; ++k) {
      const auto w = rows_at(weights, k);
      const auto x = columns_at(activations, k);
      const bool starts = step_of_round == 0 && k == 0;
      for_each_sum(
          [&](int c, int r) { halves_[c][r] = fma_half2(w[r], x[c], starts ? 0 : halves_[c][r]); });
    }
  }

  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): engines are template arguments
  DEVICE void settle() {
    for_each_sum([&](int c, int r) { sums_[c][r] += sum_of_halves(halves_[c][r]); });
  }

 private:
  uint32_t halves_[kColumns][kRows] = {};
};

// Eight rows of codes, then the scales, then any minimums.
template <typename Weights>
class Dp4aTile : public SimtTile<tile_columns(kTarget, Arithmetic::kDp4a)> {
 public:
  static constexpr Quantisation kFormat = Weights::kFormat;
  static constexpr int kMinimums = kGroupQuads + kFormat.scales;
  static constexpr int kWeightWords = kMinimums + (kFormat.has_minimum ? kFormat.scales : 0);
  static constexpr int kScaleLog2 = 0;

  static DEVICE void stage(const Weights& weights, float /*scale*/, uint32_t* shared) {
    uint32_t* own = shared + thread_index();
    UNROLL for (int j = 0; j < kGroupQuads; ++j)
      own[j * kTileRows] = weights.codes().quad(j);
    const auto scales = weights.scales();
    UNROLL for (int s = 0; s < kFormat.scales; ++s) {
      own[(kGroupQuads + s) * kTileRows] = as_word(scales.scale[s]);
      if (kFormat.has_minimum) own[(kMinimums + s) * kTileRows] = as_word(scales.minimum[s]);
    }
  }

  DEVICE void multiply(uint32_t* weights, uint32_t* activations, int /*step_of_round*/) {
    constexpr int kQuads = kGroupQuads / kFormat.scales;
    UNROLL for (int s = 0; s < kFormat.scales; ++s) {
      const auto terms = columns_at(activations, kGroupQuads + s);
      int32_t dots[kColumns][kRows];
      for_each_sum([&](int c, int r) { dots[c][r] = kFormat.has_minimum ? kSumOrigin : terms[c]; });
      UNROLL for (int j = s * kQuads; j < (s + 1) * kQuads; ++j) {
        const auto w = rows_at(weights, j);
        const auto x = columns_at(activations, j);
        for_each_sum([&](int c, int r) { dots[c][r] = dot4(w[r], x[c], dots[c][r]); });
      }

      const auto row_scales = rows_at(weights, kGroupQuads + s);
      const auto column_scales = columns_at(activations, kGroupQuads + 2);
      for_each_sum([&](int c, int r) {
        const float scale = as_float(column_scales[c]);
        const float dot = fma(as_float(dots[c][r]), scale, scale * -kSumOriginValue);
        sums_[c][r] = fma(dot, as_float(row_scales[r]), sums_[c][r]);
      });
      if constexpr (kFormat.has_minimum) {
        const auto minimums = rows_at(weights, kMinimums + s);
        for_each_sum([&](int c, int r) {
          sums_[c][r] = fma(-as_float(minimums[r]), as_float(terms[c]), sums_[c][r]);
        });
      }
    }
  }
};

}  // namespace oldflame::kernels
