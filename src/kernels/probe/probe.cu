// The fastest that a card moves memory and multiplies, for other kernels to be measured against.
#include "../common/primitives.cuh"
#include "probe.hpp"

namespace oldflame::kernels {

KERNEL(kProbeThreads, 4) probe_copy(CopyProbeParams p, uint32_t first_block) {
  const uint32_t first = block_index(first_block) * kProbeThreads * kProbePieces + thread_index();
  Word4 pieces[kProbePieces];
  // Threads past the end load the last piece again, so that no branch parts the loads.
  UNROLL for (int i = 0; i < kProbePieces; ++i) {
    pieces[i] = fetch4(p.in + 16ULL * min(first + i * kProbeThreads, p.pieces - 1));
  }
  UNROLL for (int i = 0; i < kProbePieces; ++i) {
    const uint32_t piece = first + i * kProbeThreads;
    if (piece < p.pieces) store(p.out + 16ULL * piece, pieces[i]);
  }
}

KERNEL(kProbeThreads, 4) probe_fma(FmaProbeParams p, uint32_t first_block) {
  float sums[kProbeChains];
  UNROLL for (int i = 0; i < kProbeChains; ++i)
    sums[i] = static_cast<float>(thread_index() + i);
  NO_UNROLL for (uint32_t trip = 0; trip < p.trips; ++trip) {
    UNROLL for (int step = 0; step < kProbeSteps; ++step) {
      UNROLL for (int i = 0; i < kProbeChains; ++i)
        sums[i] = fma(sums[i], p.factor, p.addend);
    }
  }
  float total = 0;
  UNROLL for (int i = 0; i < kProbeChains; ++i)
    total += sums[i];
  store(p.out + 4ULL * grid_thread_index(first_block), total);
}

}  // namespace oldflame::kernels
