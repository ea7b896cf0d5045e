// A bound on the magnitudes in each row of a matrix, for half-precision arithmetic to scale by.
#pragma once

#include "../common/block_reduce.cuh"
#include "../common/elements.cuh"
#include "formats/packed.cuh"
#include "prepare_activations.hpp"

namespace oldflame::kernels {

// A warp takes a row. Of quantised weights it reads only the scales.
template <DType kType>
DEVICE void find_ranges(const RangeParams& p, uint32_t first_block) {
  const uint32_t index =
      block_index(first_block) * (kQGemmThreads / kWarpSize) + thread_index() / kWarpSize;
  if (index >= p.count) return;
  uint32_t batch = index;
  const uint32_t row = p.rows.take(batch);
  const uint32_t lane = thread_index() % kWarpSize;

  // F16 weights are scaled in FP16, so their scale must itself be a half.
  float greatest = kType == DType::kF16 ? power_of_two(-12) : 0;
  if constexpr (is_quantised(kType)) {
    constexpr Quantisation kFormat = quantisation(kType);
    constexpr float kSteps = kFormat.has_minimum ? 1 << kFormat.bits : kFormat.zero;
    const uint32_t groups = p.depth / kGroupSize;
    for (uint32_t g = lane; g < groups; g += kWarpSize) {
      Groups<kType, 1> group;
      group.fetch_scales({p.in.data, groups, index, g});
      const Scales<kType> scales = group.scales(0);
      UNROLL for (int s = 0; s < kFormat.scales; ++s) {
        greatest = max(greatest, fma(abs(scales.scale[s]), kSteps, abs(scales.minimum[s])));
      }
    }
  } else {
    const Address first = p.in.at(row, batch);
    for (uint32_t i = lane; i < p.depth / kVectorElements<kType>; i += kWarpSize) {
      const Word4 vector = fetch4(first + 16ULL * i);
      UNROLL for (int e = 0; e < kVectorElements<kType>; ++e) {
        greatest = max(greatest, abs(vector_element<kType>(vector, e)));
      }
    }
  }
  greatest = reduce_lanes<Max>(greatest);
  if (lane == 0) store<uint8_t>(p.out + index, as_word(greatest) >> 23);
}

}  // namespace oldflame::kernels
