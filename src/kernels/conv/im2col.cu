// im2col in one to three dimensions. A thread takes an element of the output.
#include "../common/elements.cuh"
#include "im2col.hpp"

namespace oldflame::kernels {

// In the padding, this wraps round or is at least the extent.
DEVICE uint32_t index_under(const SlidingAxis& axis, uint32_t place, uint32_t tap) {
  return place * axis.step + tap * axis.dilation - axis.padding;
}

KERNEL(kPointwiseThreads, 4) im2col(Im2colParams p, uint32_t first_block) {
  const uint32_t i = grid_thread_index(first_block);
  if (i >= p.count) return;
  uint32_t rest = i;
  uint32_t taps[kWindowAxes];
  UNROLL for (int a = 0; a < kWindowAxes; ++a)
    taps[a] = p.axes[a].taps.take(rest);
  const uint32_t channel = p.channels.take(rest);
  int64_t offset = 0;
  bool inside = true;
  UNROLL for (int a = 0; a < kWindowAxes; ++a) {
    const uint32_t index = index_under(p.axes[a], p.axes[a].places.take(rest), taps[a]);
    inside &= index < p.axes[a].extent;
    offset += index * p.axes[a].stride;
  }
  const Address in = p.in.at(rest * p.channels.value + channel) + offset;
  store_element(p.out.type, p.out.at(i), inside ? load_element(p.in.type, in) : 0);
}

}  // namespace oldflame::kernels
