// The weighted sum of each token's experts, plus a residual. A thread takes four elements.
#include "../common/primitives.cuh"
#include "moe_sum.hpp"

namespace oldflame::kernels {

KERNEL(kPointwiseThreads, 4) moe_sum(MoeSumParams p, uint32_t first_block) {
  constexpr uint32_t kAhead = 8;  // slots that load together
  const uint32_t index = grid_thread_index(first_block);
  if (index >= p.count) return;
  uint32_t token = index;
  const uint32_t vector = p.vectors.take(token);

  const Float4 residual = p.residual != 0 ? load<Float4>(p.residual + 16ULL * index) : Float4{};
  Float4 sum = {};
  NO_UNROLL for (uint32_t first = 0; first < p.slots; first += kAhead) {
    Float4 results[kAhead] = {};
    float weights[kAhead] = {};
    UNROLL for (uint32_t i = 0; i < kAhead; ++i) {
      if (first + i >= p.slots) continue;
      const uint32_t column = token * p.slots + first + i;
      results[i] = fetch_floats(p.in + 16ULL * (column * p.vectors.value + vector));
      weights[i] = fetch_float(p.weights + 4ULL * column);
    }
    UNROLL for (uint32_t i = 0; i < kAhead; ++i)
      sum += results[i] * weights[i];
  }
  store(p.out + 16ULL * index, sum + residual);
}

}  // namespace oldflame::kernels
