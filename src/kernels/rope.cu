// Rotary position embedding. A thread takes a pair of elements.
#include "common/elements.cuh"
#include "params/pointwise.hpp"

namespace oldflame::kernels {

// Into [-pi, pi], where the hardware's sine is accurate. Two terms of 2 pi keep long contexts
// exact.
DEVICE float wrap_angle(float angle) {
  const float turns = round_to_even(angle * 0.159154943F);
  return fma(turns, 1.74845553e-7F, fma(turns, -6.28318548F, angle));
}

DEVICE float angle_of(const RopeParams& p, uint32_t row, uint32_t pair) {
  const auto index = static_cast<float>(pair);
  // The high part of the ratio is short, so its product is exact: a position of 100,000 would
  // magnify any rounding of the exponent.
  const float frequency = exp2(index * p.log2_ratio_high) * exp2(index * p.log2_ratio_low);
  float angle = static_cast<float>(load<int32_t>(p.positions.at(row))) * frequency;
  if (p.frequency_factors != 0) angle /= load<float>(p.frequency_factors + 4ULL * pair);
  const float ramp = min(max((index - p.ramp_start) * p.ramp_slope, 0.F), 1.F);
  return angle * fma((1 - ramp) * p.extrapolation, 1 - p.frequency_scale, p.frequency_scale);
}

KERNEL(kPointwiseThreads, 4) rope(RopeParams p, uint32_t first_block) {
  uint32_t row = grid_thread_index(first_block);
  if (row >= p.count) return;
  const uint32_t pair = p.row_pairs.take(row);
  const bool turns = pair < p.rotated_pairs;
  const bool split = turns && p.split_halves;

  const uint32_t bytes = float_bytes(p.in.type);
  const uint32_t first = (split ? pair : 2 * pair) * bytes;
  const uint32_t second = first + (split ? p.rotated_pairs : 1) * bytes;
  const Address in = p.in.at(row);
  float x = load_element(p.in.type, in + first);
  float y = load_element(p.in.type, in + second);
  if (turns) {
    const float angle = wrap_angle(angle_of(p, row, pair));
    const float c = cosine(angle) * p.magnitude;
    const float s = sine(angle) * p.magnitude;
    const float turned_x = x * c - y * s;
    y = x * s + y * c;
    x = turned_x;
  }
  const Address out = p.out.at(row);
  store_element(p.in.type, out + first, x);
  store_element(p.in.type, out + second, y);
}

}  // namespace oldflame::kernels
