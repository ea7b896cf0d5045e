// Reads an attention mask of any type and strides.
#pragma once

#include "../common/chunk.cuh"

namespace oldflame::kernels {

// How many of first, first + step, ... are below `end`; it may be negative.
template <int kStep>
DEVICE int32_t count_below(int32_t first, int32_t end) {
  return (end - first + kStep - 1) >> __builtin_ctz(kStep);
}

// What a mask adds to some scores.
template <int kCount>
DEVICE Chunk<float, 1, kCount> read_mask(Vector mask, Run at) {
  Chunk<float, 1, kCount> added;
  if (mask.data == 0) return added;
  if (mask.type != DType::kBool) {
    added.read(mask, at);
    return added;
  }
  added.each([&](float, int k, int) INLINED {
    return k < at.count && load<uint8_t>(mask.data + at[k]) != 0 ? 0 : kMinusInfinity;
  });
  return added;
}

}  // namespace oldflame::kernels
