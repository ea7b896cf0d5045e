// Parameters of the kernels of recurrent layers. All tensors are F32 with contiguous rows.
#pragma once

#include "../elementwise/map.hpp"

namespace oldflame::kernels {

// Neighbouring threads of the convolution take so many channels, a 32-byte sector of its output.
inline constexpr int kSsmConvChannels = 8;

struct SsmConvParams {
  Heads out, in, filters;  // each by its own axes 1 to 3
  Divisor tokens, channel_groups;
  uint32_t channels, taps, count;
};

inline constexpr int kMaxStateSize = 128;
inline constexpr int kDeltaThreads = kMaxStateSize;
inline constexpr int kDeltaRowLanes = 8;
inline constexpr int kDeltaBlockRows = kDeltaThreads / kDeltaRowLanes;

struct GatedDeltaRuleParams {
  Heads out, q, k, v, log_decay, rate;  // by token, head and sequence
  Heads state, states_out;              // by row, head and sequence
  int64_t snapshot_stride;
  Divisor row_blocks, heads, key_heads, sequences_per_key;
  uint32_t size, tokens, snapshots;
  uint32_t decay_stride;  // 0 for one decay to a head
  float scale;
};

inline constexpr int kMaxTriangleRows = 128;
inline constexpr int kTriangleThreads = 32;

struct SolveTriangularParams {
  Operand out, matrix, right;  // by batch
  int64_t out_stride, matrix_stride, right_stride;
  Divisor column_blocks;
  uint32_t rows, columns;
};

}  // namespace oldflame::kernels
