// The quantised GEMM's FP32 engine; pipeline.cuh says what an engine does.
#pragma once

#include "simt_tile.cuh"

namespace oldflame::kernels {

template <DType kType, int kWidth>
class FloatTile : public SimtTile<kWidth> {
 public:
  using Weights = WeightsOf<kType>;
  static constexpr Arithmetic kArithmetic = Arithmetic::kFloat;
  static constexpr int kWeightWords = kGroupSize;
  static constexpr int kBuffers = 1;
  static constexpr int kScaleLog2 = Weights::kScaleLog2;

  static DEVICE void stage(const Weights& weights, float /*scale*/, uint32_t* shared) {
    uint32_t* own = shared + (thread_index() ^ kSwap);
    weights.to_floats([&](int k, float w) { own[k * kTileRows] = as_word(w); });
  }

  DEVICE void run(Pipeline<FloatTile>& pipeline) {
    NO_UNROLL do {
      pipeline.fetch_next();
      multiply(pipeline.weights(), pipeline.activations());
      pipeline.stage_next();
      pipeline.advance();
    } while (pipeline.has_step());
  }

 private:
  using Tile = SimtTile<kWidth>;

  // Vector loads and stores fix their registers' banks. With neighbouring rows swapped in shared
  // memory, a sum never shares a bank with its weight. Volta's banks have room for both.
  static constexpr int kSwap = kTarget < 70 ? 1 : 0;

  DEVICE void multiply(uint32_t* weights, uint32_t* activations) {
    // Unrolled further, the loop would outgrow the instruction cache, or sm_30's registers.
    constexpr int kUnrolled = kTarget > 30 ? 16 : 2;
    auto& sums = this->sums_;
    NO_UNROLL for (int first = 0; first < kGroupSize; first += kUnrolled) {
      UNROLL for (int k = 0; k < kUnrolled; ++k) {
        const auto w = Tile::rows_at(weights + first * kTileRows, k);
        const auto x = Tile::columns_at(activations + first * kWidth, k);
        Tile::for_each_sum([&](int c, int r) {
          sums[c][r] = fma(as_float(w[r ^ kSwap]), as_float(x[c]), sums[c][r]);
        });
      }
    }
  }
};

}  // namespace oldflame::kernels
