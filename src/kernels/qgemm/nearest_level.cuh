// Quantising to the nearest of some levels, relative to a block's greatest magnitude.
#pragma once

#include "../common/block_reduce.cuh"
#include "formats/blockwise.hpp"

namespace oldflame::kernels {

// A reduction of magnitudes in which NaN is the greatest, so that it is not lost.
struct MaxOrNaN {
  static DEVICE float of(float a, float b) { return as_float(max(as_word(a), as_word(b))); }
};

// What brings a block into [-1, 1].
DEVICE float inverse_of_greatest(float greatest) { return 1 / max(greatest, 1e-38F); }

// The midpoints between ascending levels, in shared memory.
struct LevelBounds {
  // A block of kByteLevels threads calls it, and may use the bounds after a barrier.
  template <typename Level>
  DEVICE void fill(uint32_t levels, Level level) {
    const uint32_t i = thread_index();
    if (i + 1 < levels) midpoints[i] = (level(i) + level(i + 1)) / 2;
  }

  // A tie goes to the lower level.
  template <int kLevels>
  DEVICE uint32_t nearest(float x) const {
    uint32_t index = 0;
    UNROLL for (uint32_t step = kLevels / 2; step > 0; step /= 2)
      index += midpoints[index + step - 1] < x ? step : 0;
    return index;
  }

  float midpoints[kByteLevels];
};

}  // namespace oldflame::kernels
