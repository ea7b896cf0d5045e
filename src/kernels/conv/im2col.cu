// im2col in one to three dimensions.
#include "../common/elements.cuh"
#include "im2col.hpp"

namespace oldflame::kernels {

// In the padding, this wraps round or is at least the extent.
DEVICE uint32_t index_under(const SlidingAxis& axis, uint32_t place, uint32_t tap) {
  return place * axis.step + tap * axis.dilation - axis.padding;
}

// A thread takes an element of the output.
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

// A thread takes 16 bytes of a patch, and a warp neighbouring windows. Offsets into the image wrap.
KERNEL(kPointwiseThreads, 4) im2col_int8(Im2colParams p, uint32_t first_block) {
  uint32_t batch = grid_thread_index(first_block);
  if (batch >= p.count) return;
  const uint32_t place = p.places.take(batch), run = p.runs.take(batch);

  uint32_t tap[kWindowAxes], at[kWindowAxes], rest = place, channel = 16 * run, offset = 0;
  UNROLL for (int a = 0; a < kWindowAxes; ++a) {
    const SlidingAxis& axis = p.axes[a];
    tap[a] = axis.taps.take(channel);
    at[a] = index_under(axis, axis.places.take(rest), tap[a]);
    offset += at[a] * static_cast<uint32_t>(axis.stride);
  }
  offset += (batch * p.channels.value + channel) * p.channel_stride;

  const uint32_t outside = p.zero == 0 ? 0 : load<uint8_t>(p.zero);
  Word4 words = {};
  UNROLL for (int i = 0; i < 16; ++i) {
    const bool inside = (at[0] < p.axes[0].extent) & (at[1] < p.axes[1].extent) &
                        (at[2] < p.axes[2].extent) & (channel < p.channels.value);
    words[i / 4] |= (inside ? load<uint8_t>(p.in.data + offset) : outside) << 8 * (i % 4);
    offset += p.axes[0].dilation;
    bool carries = true;
    UNROLL for (int a = 0; a < kWindowAxes && carries; ++a) {
      at[a] += p.axes[a].dilation;
      carries = ++tap[a] == p.axes[a].taps.value;
      if (!carries) break;
      tap[a] = 0;
      at[a] -= p.axes[a].span;
      offset += p.axes[a].carry;
    }
    channel += carries;
  }
  const uint64_t row = batch * p.places.value + place;
  store(p.out.data + 16 * (row * p.runs.value + run), words);
}

}  // namespace oldflame::kernels
