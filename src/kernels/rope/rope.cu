// Rotary position embedding (RoPE) of queries and keys, and the writes of keys and values to their
// caches, as the jobs of one launch. A thread takes a pair of elements, or in a job with a norm
// several.
#include "../common/block_reduce.cuh"
#include "../common/elements.cuh"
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

// What the norm multiplies a head by, before its weight.
DEVICE float norm_factor(const RopeJob& job, Address in) {
  float squares = 0;
  NO_UNROLL for (uint32_t i = thread_index() % kWarpSize; i < 2 * job.row_pairs; i += kWarpSize) {
    const auto x = load<float>(in + 4 * i);
    squares = fma(x, x, squares);
  }
  const auto length = static_cast<float>(2 * job.row_pairs);
  return reciprocal(sqrt(reduce_lanes<Sum>(squares) / length + job.norm_epsilon));
}

struct Head {
  uint32_t token, index, batch;
};

DEVICE void turn_pair(const RopeJob& job, const Head& head, uint32_t pair, float factor) {
  const bool turns = pair < job.rotation.pairs;
  const bool split = turns && job.rotation.split_halves;
  const uint32_t first = split ? pair : 2 * pair;
  const uint32_t second = first + (split ? job.rotation.pairs : 1);
  const Address in = job.in.at(head.token, head.index, head.batch);
  float x = load_element(job.type, in + first * float_bytes(job.type));
  float y = load_element(job.type, in + second * float_bytes(job.type));
  if (job.norm_weight != 0) {
    x = x * factor * load<float>(job.norm_weight + 4 * first);
    y = y * factor * load<float>(job.norm_weight + 4 * second);
  }
  if (turns) {
    const float angle = wrap_angle(angle_of(job.rotation, head.token, job.tokens.value, pair));
    const float c = cosine(angle) * job.rotation.magnitude;
    const float s = sine(angle) * job.rotation.magnitude;
    const float turned_x = x * c - y * s;
    y = x * s + y * c;
    x = turned_x;
  }

  const auto write = [&](DType type, Address row) {
    store_element(type, row + first * float_bytes(type), x);
    store_element(type, row + second * float_bytes(type), y);
  };
  if (job.out.data != 0) write(job.type, job.out.at(head.token, head.index, head.batch));
  if (job.cache.data == 0) return;
  const int64_t row = job.index_type == DType::kI64
                          ? load<int64_t>(job.indices + 8ULL * head.token)
                          : load<int32_t>(job.indices + 4ULL * head.token);
  if (row >= 0 && row < job.cache_rows) write(job.cache_type, job.cache.at(row, head.index, 0));
}

KERNEL(kPointwiseThreads, 4) rope(RopeParams p, uint32_t first_block) {
  uint32_t index = grid_thread_index(first_block);
  const RopeJob& job = p.jobs[int{index >= p.jobs[1].first} + int{index >= p.jobs[2].first}];
  index -= job.first;
  if (index >= job.threads) return;
  uint32_t pair = job.row_threads.take(index);
  Head head;
  head.index = job.heads.take(index);
  head.token = job.tokens.take(index);
  head.batch = index;

  float factor = 1;
  if (job.norm_weight != 0)
    factor = norm_factor(job, job.in.at(head.token, head.index, head.batch));
  NO_UNROLL for (; pair < job.row_pairs; pair += job.row_threads.value)
    turn_pair(job, head, pair, factor);
}

}  // namespace oldflame::kernels
