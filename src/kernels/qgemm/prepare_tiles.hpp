// Parameters of the kernels that lay activations out in tiles for the quantised GEMM.
#pragma once

#include "qgemm.hpp"

namespace oldflame::kernels {

// A block takes a strip of a tile's columns: the fewest whose stores fill sectors of 32 bytes.
constexpr int strip_columns(Arithmetic arithmetic) {
  return arithmetic == Arithmetic::kTensorCore ? 2 : 8;
}

// Four lanes take a group of a column, so a warp takes so many groups of a strip at a time.
inline constexpr int kGroupLanes = 4;
constexpr int warp_groups(Arithmetic arithmetic) {
  return 32 / kGroupLanes / strip_columns(arithmetic);
}

inline constexpr int kMostStripThreads = 512;

// Where a norm or a range needs the whole column first, a thread keeps its share of so many groups
// in registers, and reads any others twice. sm_30 has only 63 registers.
constexpr int kept_groups(int target, bool gated) { return target == 30 ? 1 : gated ? 7 : 8; }

// DP4A's layout depends on the type of the weights, and a model may have two types for one input.
inline constexpr int kMaxLayouts = 2;

// a = the RMS norm of `in`, times `weight`, plus `addend`. Gemma ends each half of a layer so.
struct ResidualNorm {
  Matrices in;  // absent if `a` is simply read
  Matrices addend;
  Address weight;
  float epsilon;
};

// The activations are `a`, or its RMS norm times the one column `b` if that is present, or in the
// gated kernels a * sigmoid(a * (linear + cubic * a^2)) * b.
// A block's index is (batch, tile, strip, part of the depth).
struct PrepareTilesParams {
  struct Layout {
    Address data;  // 0 if unused
    Quantisation weights;
  };

  Layout layouts[kMaxLayouts];
  Address column_factors;  // one for each place, if the arithmetic scales columns
  Matrices a, b;
  Matrices plain;  // if present, the activations are also written here as they are
  bool is_norm;
  float epsilon, linear, cubic;
  // For gpt-oss's gate, `a` is at most `limit`, and `b` is clamped to it and then raised by
  // `offset`.
  float limit = __builtin_inff(), offset = 0;
  ResidualNorm residual;
  Routing routing;  // if the columns are sorted
  uint32_t columns, depth, groups, tile_columns;
  uint32_t part_groups;  // all groups, if a norm or a column's range needs them
  Divisor parts, strips, column_tiles;
};

}  // namespace oldflame::kernels
