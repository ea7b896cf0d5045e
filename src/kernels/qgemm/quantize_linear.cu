// Linear (affine) quantisation and dequantisation, with a scale and a zero point. A thread takes an
// element.
#include "../common/block_reduce.cuh"
#include "../common/numbers.cuh"
#include "quantize_linear.hpp"

namespace oldflame::kernels {

DEVICE int32_t zero_point_at(const QuantiseParams& p, uint32_t i) {
  return p.zero.data == 0 ? 0 : static_cast<int32_t>(load_integer(p.zero.type, p.zero.at(i)));
}

// A true division, since a reciprocal would move values that lie near a tie.
KERNEL(kPointwiseThreads, 4) quantise(QuantiseParams p, uint32_t first_block) {
  const uint32_t i = grid_thread_index(first_block);
  if (i >= p.count) return;
  const float steps =
      load_element(p.in.type, p.in.at(i)) / load_real<float>(p.scale.type, p.scale.at(i));
  const float code = round_to_even(steps) + static_cast<float>(zero_point_at(p, i));
  store_integer(p.out.type, p.out.at(i), round_to_int(min(max(code, p.lowest), p.highest)));
}

KERNEL(kPointwiseThreads, 4) dequantise(QuantiseParams p, uint32_t first_block) {
  const uint32_t i = grid_thread_index(first_block);
  if (i >= p.count) return;
  const auto code = static_cast<int32_t>(load_integer(p.in.type, p.in.at(i)));
  const auto steps = static_cast<float>(code - zero_point_at(p, i));
  store_real(p.out.type, p.out.at(i), steps * load_real<float>(p.scale.type, p.scale.at(i)));
}

KERNEL(kPointwiseThreads, 4) range(QuantisationRangeParams p, uint32_t first_block) {
  float above = 0, below = 0;
  NO_UNROLL for (uint32_t i = grid_thread_index(first_block); i < p.count;
                 i += p.blocks * kPointwiseThreads) {
    const float x = load_real<float>(p.in.type, p.in.at(i));
    above = max(above, x);
    below = max(below, -x);
  }
  const Float4 mine = {reduce_block<Max>(above), reduce_block<Max>(below), 0, 0};
  if (thread_index() == 0) store(p.partials + 16 * block_index(first_block), mine);
  if (!is_last_to_arrive(p.ticket, p.blocks)) return;

  const Float4 other = load_from_other_blocks(p.partials + 16 * min(thread_index(), p.blocks - 1));
  above = reduce_block<Max>(other.x);
  below = reduce_block<Max>(other.y);
  if (thread_index() != 0) return;
  const float scale = above + below == 0 ? 1 : (above + below) / 255;
  store(p.scale, scale);
  store<uint8_t>(p.zero, round_to_int(min(below / scale, 255.0F)));
}

}  // namespace oldflame::kernels
