// The slope of a head's ALiBi bias.
#pragma once

#include "../common/primitives.cuh"
#include "alibi.hpp"

namespace oldflame::kernels {

DEVICE float slope_of(const Slopes& slopes, uint32_t head) {
  const float term = head < slopes.plain_heads
                         ? static_cast<float>(head + 1)
                         : static_cast<float>(head - slopes.plain_heads) + 0.5F;
  return exp2(slopes.log2_ratio * term);
}

}  // namespace oldflame::kernels
