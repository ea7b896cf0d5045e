// The quantised GEMM's DP4A engine; pipeline.cuh says what a tile does.
#pragma once

#include "simt_tile.cuh"

namespace oldflame::kernels {

// Shared memory holds eight rows of codes, then the scales, then any minimums.
template <DType kType, int kWidth>
class Dp4aTile : public SimtTile<kWidth> {
  static constexpr Quantisation kFormat = quantisation(kType);
  static constexpr int kMinimums = kGroupQuads + kFormat.scales;

 public:
  using Weights = WeightsOf<kType>;
  static constexpr Arithmetic kArithmetic = Arithmetic::kDp4a;
  static constexpr int kWeightWords = kMinimums + (kFormat.has_minimum ? kFormat.scales : 0);
  static constexpr int kBuffers = 2;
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

  DEVICE void run(Pipeline<Dp4aTile>& pipeline) {
    NO_UNROLL do {
      pipeline.fetch_next();
      multiply(pipeline.weights(), pipeline.activations());
      pipeline.stage_next();
      pipeline.advance();
    } while (pipeline.has_step());
  }

 private:
  using Tile = SimtTile<kWidth>;
  using Tile::columns_at;
  using Tile::engine_;
  using Tile::rows_at;

  DEVICE void multiply(uint32_t* weights, uint32_t* activations) {
    constexpr int kQuads = kGroupQuads / kFormat.scales;
    UNROLL for (int s = 0; s < kFormat.scales; ++s) {
      const auto terms = columns_at(activations, kGroupQuads + s);
      int32_t dots[Tile::kColumns][Tile::kRows];
      engine_.for_each_sum(
          [&](int c, int r) { dots[c][r] = kFormat.has_minimum ? kSumOrigin : terms[c]; });
      UNROLL for (int j = s * kQuads; j < (s + 1) * kQuads; ++j) {
        const auto w = rows_at(weights, j);
        const auto x = columns_at(activations, j);
        engine_.for_each_sum([&](int c, int r) { dots[c][r] = dot4(w[r], x[c], dots[c][r]); });
      }

      const auto row_scales = rows_at(weights, kGroupQuads + s);
      const auto column_scales = columns_at(activations, kGroupQuads + 2);
      engine_.for_each_sum([&](int c, int r) {
        const float scale = as_float(column_scales[c]);
        const float dot = fma(as_float(dots[c][r]), scale, scale * -kSumOriginValue);
        engine_.sums[c][r] = fma(dot, as_float(row_scales[r]), engine_.sums[c][r]);
      });
      if constexpr (kFormat.has_minimum) {
        const auto minimums = rows_at(weights, kMinimums + s);
        engine_.for_each_sum([&](int c, int r) {
          engine_.sums[c][r] = fma(-as_float(minimums[r]), as_float(terms[c]), engine_.sums[c][r]);
        });
      }
    }
  }
};

}  // namespace oldflame::kernels
