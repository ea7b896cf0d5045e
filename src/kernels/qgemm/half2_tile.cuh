// The quantised GEMM's tile for the P100's half2; pipeline.cuh says what a tile does.
#pragma once

#include "../gemm/half2_engine.cuh"
#include "simt_tile.cuh"

namespace oldflame::kernels {

template <typename Reader, int kWidth>
class Half2Tile
    : public SimtTile<kWidth, Half2Engine<8, kWidth / 8, Pairing::kDepths, kGroupSize / 2>> {
 public:
  using Weights = Reader;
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
    this->engine_.run(pipeline, Operands{pipeline});
  }

 private:
  struct Operands {
    DEVICE auto rows(int k) const { return Half2Tile::rows_at(pipeline.weights(), k); }
    DEVICE auto columns(int k) const { return Half2Tile::columns_at(pipeline.activations(), k); }

    const Pipeline<Half2Tile>& pipeline;
  };
};

}  // namespace oldflame::kernels
