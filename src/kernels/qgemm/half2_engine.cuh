// The quantised GEMM's engine for the P100's half2; pipeline.cuh says what an engine does.
#pragma once

#include "simt_tile.cuh"

namespace oldflame::kernels {

// Each half of a word sums alternate products. The two are settled into FP32 after two steps.
template <DType kType, int kWidth>
class Half2Tile : public SimtTile<kWidth> {
 public:
  using Weights = WeightsOf<kType>;
  static constexpr Arithmetic kArithmetic = Arithmetic::kHalf2;
  static constexpr int kWeightWords = kGroupSize / 2;
  static constexpr int kBuffers = 2;
  static constexpr int kScaleLog2 = 0;

  static DEVICE void stage(const Weights& weights, float scale, uint32_t* shared) {
    uint32_t pairs[kWeightWords];
    weights.template to_halves<true>(scale, pairs);
    UNROLL for (int k = 0; k < kWeightWords; ++k)
      shared[k * kTileRows + thread_index()] = pairs[k];
  }

  DEVICE void run(Pipeline<Half2Tile>& pipeline) {
    NO_UNROLL do {
      Halves halves = {};
      take_step(pipeline, halves);
      if (pipeline.has_step()) take_step(pipeline, halves);
      Tile::for_each_sum([&](int c, int r) { this->sums_[c][r] += sum_of_halves(halves[c][r]); });
    } while (pipeline.has_step());
  }

 private:
  using Tile = SimtTile<kWidth>;
  using Halves = uint32_t[Tile::kColumns][Tile::kRows];

  static DEVICE void take_step(Pipeline<Half2Tile>& pipeline, Halves& halves) {
    pipeline.fetch_next();
    UNROLL for (int k = 0; k < kWeightWords; ++k) {
      const auto w = Tile::rows_at(pipeline.weights(), k);
      const auto x = Tile::columns_at(pipeline.activations(), k);
      Tile::for_each_sum([&](int c, int r) { halves[c][r] = fma_half2(w[r], x[c], halves[c][r]); });
    }
    pipeline.stage_next();
    pipeline.advance();
  }
};

}  // namespace oldflame::kernels
