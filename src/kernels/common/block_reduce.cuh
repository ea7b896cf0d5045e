// Warp and block reductions by shuffles. Every thread takes part, and every thread gets the result.
#pragma once

#include "primitives.cuh"

namespace oldflame::kernels {

struct Sum {
  static DEVICE float of(float a, float b) { return a + b; }
};
struct Max {
  static DEVICE float of(float a, float b) { return max(a, b); }
};

// Within each aligned run of kLanes lanes.
template <typename Op, int kLanes = kWarpSize>
DEVICE float reduce_lanes(float value) {
  UNROLL for (int step = 1; step < kLanes; step *= 2) {
    value = Op::of(value, shuffle_xor(value, step));
  }
  return value;
}

// The block's warp count is a power of two.
template <typename Op>
DEVICE float reduce_block(float value) {
  static SHARED float partial[kWarpSize];
  value = reduce_lanes<Op>(value);
  const uint32_t warps = block_threads() / kWarpSize;
  if (warps == 1) return value;

  if (thread_index() % kWarpSize == 0) partial[thread_index() / kWarpSize] = value;
  sync_block();
  value = partial[thread_index() & (warps - 1)];
  sync_block();
  NO_UNROLL for (int step = 1; step < static_cast<int>(warps); step *= 2) {
    value = Op::of(value, shuffle_xor(value, step));
  }
  return value;
}

}  // namespace oldflame::kernels
