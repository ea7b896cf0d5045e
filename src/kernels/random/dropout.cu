// Dropout and its mask. A thread takes four elements, which is one draw of Philox.
#include "../elementwise/vectors.cuh"
#include "dropout.hpp"
#include "philox.cuh"

namespace oldflame::kernels {

KERNEL(kElementThreads, 6) dropout(DropoutParams p, uint32_t first_block) {
  const uint32_t i = grid_thread_index(first_block);
  if (4 * i >= p.count) return;
  const uint32_t bytes = float_bytes(p.type);
  const uint64_t offset = 4ULL * i * bytes;
  const bool whole = p.aligned && p.count - 4 * i >= 4;
  const Word4 stored = whole ? load_bytes(p.in + offset, bytes == 4 ? 16 : 8) : Word4{};
  const Word4 bits = draw(p.source, i);
  Float4 factors;
  uint32_t kept = 0;
  UNROLL for (int e = 0; e < 4; ++e) {
    factors[e] = bits[e] >= p.threshold ? p.scale : 0;
    kept |= factors[e] != 0 ? 1U << 8 * e : 0;
  }
  if (whole) {
    store(p.kept + 4ULL * i, kept);
    return store_floats(p.type, p.out + offset, widen_floats(p.type, stored) * factors);
  }
  NO_UNROLL for (uint32_t e = 0; e < min(p.count - 4 * i, 4U); ++e) {
    store<uint8_t>(p.kept + 4ULL * i + e, kept >> 8 * e);
    const uint64_t at = offset + e * bytes;
    store_real(p.type, p.out + at, load_real<float>(p.type, p.in + at) * factors.x);
    factors = factors.yzwx;
  }
}

}  // namespace oldflame::kernels
