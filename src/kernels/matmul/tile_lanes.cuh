// The tile engines that give each thread 8 rows by 4 or 8 columns: FP32, half2 and DP4A.
//
// An engine writes a step's weights to shared memory (stage), adds the step's products to its sums
// (multiply), and at the end hands the sums over 32 columns at a time (visit).
#pragma once

#include "scaling.cuh"
#include "tile_weights.cuh"

namespace oldflame::kernels {

inline constexpr int kPassColumns = 32;

// Shared memory holds rows of one word for each weight row, and rows of one word for each column. A
// thread's rows and columns come in runs of four, so that a warp's 16-byte loads have no conflicts.
template <int kTileColumns>
class LaneTile {
 public:
  template <typename Visit>
  DEVICE void visit(int pass, Visit put) const {
    UNROLL for (int c = 0; c < 4; ++c) {
      UNROLL for (int r = 0; r < kRows; ++r) {
        put(r / 4 * (kTileRows / 2) + first_row() + r % 4, first_column() + c,
            sums_[4 * pass + c][r]);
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
class FloatTile : public LaneTile<tile_columns(kTarget, Arithmetic::kFloat)> {
 public:
  static constexpr int kWeightWords = kGroupSize;
  static constexpr int kScaleLog2 = Weights::kScaleLog2;

  static DEVICE void stage(const Weights& weights, float /*scale*/, uint32_t* shared) {
    weights.to_floats([&](int k, float w) { shared[k * kTileRows + thread_index()] = as_word(w); });
  }

  DEVICE void multiply(uint32_t* weights, uint32_t* activations, bool /*settle*/) {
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

// Each half of a word sums alternate products, and the two are settled into FP32 every second step.
template <typename Weights>
class Half2Tile : public LaneTile<tile_columns(kTarget, Arithmetic::kHalf2)> {
 public:
  static constexpr int kWeightWords = kGroupSize / 2;
  static constexpr int kScaleLog2 = 0;

  static DEVICE void stage(const Weights& weights, float scale, uint32_t* shared) {
    uint32_t pairs[kWeightWords];
    weights.template to_halves<true>(scale, pairs);
    UNROLL for (int k = 0; k < kWeightWords; ++k)
      shared[k * kTileRows + thread_index()] = pairs[k];
  }

  DEVICE void multiply(uint32_t* weights, uint32_t* activations, bool settle) {
    UNROLL for (int k = 0; k < kWeightWords; ++k) {
      const auto w = rows_at(weights, k);
      const auto x = columns_at(activations, k);
      for_each_sum([&](int c, int r) { halves_[c][r] = fma_half2(w[r], x[c], halves_[c][r]); });
    }
    if (!settle) return;
    for_each_sum([&](int c, int r) {
      sums_[c][r] += sum_of_halves(halves_[c][r]);
      halves_[c][r] = 0;
    });
  }

 private:
  uint32_t halves_[kColumns][kRows] = {};
};

// Eight rows of codes, then the scale, then the second scale or the minimum.
template <typename Weights>
class Dp4aTile : public LaneTile<tile_columns(kTarget, Arithmetic::kDp4a)> {
 public:
  static constexpr int kWeightWords = kGroupQuads + 2;
  static constexpr int kScaleLog2 = 0;

  static DEVICE void stage(const Weights& weights, float /*scale*/, uint32_t* shared) {
    uint32_t* own = shared + thread_index();
    UNROLL for (int j = 0; j < kGroupQuads; ++j)
      own[j * kTileRows] = weights.codes().quad(j);
    const auto scales = weights.scales();
    UNROLL for (int s = 0; s < kFormat.scales; ++s) {
      own[(kGroupQuads + s) * kTileRows] = as_word(scales.scale[s]);
    }
    if (kFormat.has_minimum) own[(kGroupQuads + 1) * kTileRows] = as_word(scales.minimum);
  }

  DEVICE void multiply(uint32_t* weights, uint32_t* activations, bool /*settle*/) {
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
        const auto minimums = rows_at(weights, kGroupQuads + 1);
        for_each_sum([&](int c, int r) {
          sums_[c][r] = fma(-as_float(minimums[r]), as_float(terms[c]), sums_[c][r]);
        });
      }
    }
  }

 private:
  static constexpr Quantisation kFormat = Weights::kFormat;
};

}  // namespace oldflame::kernels
