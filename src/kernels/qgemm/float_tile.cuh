// The quantised GEMM's tile for the FP32 engine; pipeline.cuh says what a tile does.
#pragma once

#include "simt_tile.cuh"

namespace oldflame::kernels {

template <typename Reader, int kWidth>
class FloatTile : public SimtTile<kWidth> {
 public:
  using Weights = Reader;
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

  // Neighbouring rows are swapped in shared memory. Volta's register banks have no need of that.
  static constexpr int kSwap = kTarget < 70 ? 1 : 0;

  DEVICE void multiply(uint32_t* weights, uint32_t* activations) {
    // Unrolled further, the loop would outgrow the instruction cache, or sm_30's registers.
    constexpr int kUnrolled = kTarget > 30 ? 16 : 2;
    NO_UNROLL for (int first = 0; first < kGroupSize; first += kUnrolled) {
      UNROLL for (int k = 0; k < kUnrolled; ++k) {
        const auto w = Tile::rows_at(weights + first * kTileRows, k);
        const auto x = Tile::columns_at(activations + first * kWidth, k);
        this->engine_.template multiply<ProductOrder{.swap = kSwap}>(w, x);
      }
    }
  }
};

}  // namespace oldflame::kernels
