// The rotation of one pair of a head's elements.
#pragma once

#include "../common/math.cuh"
#include "rope.hpp"

namespace oldflame::kernels {

// Which of a token's positions turns a pair, and the pair's place in the series of frequencies.
struct Wave {
  uint32_t section, index;
};

DEVICE Wave wave_of(const Rotation& r, uint32_t pair) {
  if (r.sharing == MropeLayout::kNone) return {0, pair};
  uint32_t place = r.period.remainder(pair);
  if (r.sharing == MropeLayout::kInterleaved) {
    return {place / 3 < r.sections[place % 3] ? place % 3 : r.last_section, pair};
  }
  uint32_t section = 0;
  while (place >= r.sections[section]) place -= r.sections[section++];
  return {section, r.sharing == MropeLayout::kRestartingRuns ? place : pair};
}

DEVICE float angle_of(const Rotation& r, uint32_t token, uint32_t tokens, uint32_t pair) {
  const Wave wave = wave_of(r, pair);
  const auto index = static_cast<float>(wave.index);
  // The high part of the ratio is short, so its product is exact: a position of 100,000 would
  // magnify any rounding of the exponent.
  const float frequency = exp2(index * r.log2_ratio_high) * exp2(index * r.log2_ratio_low);
  const auto position = load<int32_t>(r.positions + 4ULL * (wave.section * tokens + token));
  float angle = static_cast<float>(position) * frequency;
  if (r.frequency_factors != 0) angle /= load<float>(r.frequency_factors + 4ULL * pair);
  const float ramp = min(max((index - r.ramp_start) * r.ramp_slope, 0.F), 1.F);
  return angle * fma((1 - ramp) * r.extrapolation, 1 - r.frequency_scale, r.frequency_scale);
}

DEVICE void rotate(const Rotation& r, uint32_t token, uint32_t tokens, uint32_t pair, float& x,
                   float& y) {
  const float angle = wrap_angle(angle_of(r, token, tokens, pair));
  const float c = cosine(angle) * r.magnitude;
  const float s = sine(angle) * r.magnitude;
  const float turned_x = x * c - y * s;
  y = x * s + y * c;
  x = turned_x;
}

}  // namespace oldflame::kernels
