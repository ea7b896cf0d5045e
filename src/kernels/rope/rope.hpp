// Parameters of rotary position embedding (RoPE).
#pragma once

#include "../common/block_sizes.hpp"
#include "mrope.hpp"

namespace oldflame::kernels {

inline constexpr int kMaxRopeJobs = 3;

// The heads that a thread of the vector kernel takes. sm_30 has only 63 registers.
constexpr int rope_vector_heads(int target) { return target == 30 ? 2 : 4; }

struct Rotation {
  Address positions, frequency_factors;
  uint32_t pairs;  // leading pairs of a head that turn; 0 for values
  bool split_halves;
  float log2_ratio_high, log2_ratio_low;  // their sum: between the frequencies of adjacent pairs
  float frequency_scale;
  float magnitude;
  float extrapolation;
  float ramp_start, ramp_slope;  // YaRN blends from extrapolation to interpolation over these pairs
  MropeLayout sharing;
  uint32_t sections[kRopeSections];
  uint32_t last_section;
  Divisor period;  // the sum of the sections
};

// Results go to `out`, to the rows of `cache` that the tokens' indices name, or to both.
struct RopeJob {
  uint32_t first = ~0U;  // its first thread, which starts a warp; an unused job has none
  uint32_t threads;
  DType type, cache_type, index_type;
  Heads in, out, cache;
  Address indices;
  uint32_t cache_rows;
  uint32_t row_pairs;
  Divisor row_threads, heads, tokens;
  Divisor head_sets;  // in the vector kernel
  Rotation rotation;
  Address norm_weight;  // if present, a head is within one warp, and first gets an RMS norm
  float norm_epsilon;
};

struct RopeParams {
  RopeJob jobs[kMaxRopeJobs];
};

}  // namespace oldflame::kernels
