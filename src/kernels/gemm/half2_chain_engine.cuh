// The general GEMM's engine for deep products in half2; simt_engine.cuh says what an engine does.
// Unlike Half2Engine it keeps all its sums in FP16, which saves a tenth of the instructions and
// leaves registers for a third block. The products of kChainSteps steps are added in a chain, and
// the chains are added to a total, at a scale that cannot overflow.
#pragma once

#include "../qgemm/scaling.cuh"
#include "implicit_gemm.hpp"
#include "simt_engine.cuh"

namespace oldflame::kernels {

// A word of sums holds two columns. The operands are as for Half2Engine.
template <int kRows, int kColumns, int kDepth>
class Half2ChainEngine : public SimtEngine<float, kRows, kColumns> {
 public:
  DEVICE void run(auto& pipeline, const auto& operands) {
    // The total then counts as at most 8 steps, whose products sum to at most 2^15.
    const float scale = range_scale(static_cast<float>(pipeline.steps_left()), 3);
    const uint32_t factor = make_half2(scale, scale);
    Halves total = {};
    NO_UNROLL do {
      Halves chain = {};
      const int later = max(pipeline.steps_left() - kChainSteps, 0);
      NO_UNROLL do { take_step(pipeline, operands, chain); } while (pipeline.steps_left() > later);
      Words::for_each_sum(
          [&](int c, int r) INLINED { total[c][r] = fma_half2(chain[c][r], factor, total[c][r]); });
    } while (pipeline.has_step());
    const float inverse = inverse_of_scale(widen_half(factor, 0));
    this->for_each_sum([&](int c, int r) INLINED {
      this->sums[c][r] = inverse * widen_half(total[c / 2][r], c % 2);
    });
  }

 private:
  using Words = SimtEngine<uint32_t, kRows, kColumns / 2>;
  using Halves = decltype(Words::sums);
  // Of those tried, what takes the fewest cycles.
  static constexpr ProductOrder kOrder = {.turns = {1, 6}};

  static DEVICE void take_step(auto& pipeline, const auto& operands, Halves& chain) {
    pipeline.fetch_next();
    UNROLL for (int k = 0; k < kDepth; ++k) {
      const auto rows = operands.rows(k);
      const auto columns = operands.columns(k);
      Words::template for_each_sum<kOrder>(
          [&](int c, int r) INLINED { chain[c][r] = fma_half2(rows[r], columns[c], chain[c][r]); });
    }
    pipeline.stage_next();
    pipeline.advance();
  }
};

}  // namespace oldflame::kernels
