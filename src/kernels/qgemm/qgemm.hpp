// Parameters and tile shapes of the quantised GEMM and GEMV (qgemm, qgemv), which also take float
// weights. `target` is a compile target, such as 35 for sm_35.
#pragma once

#include "handover.hpp"

namespace oldflame::kernels {

inline constexpr int kQGemmThreads = 128;
// Rows of float weights and of activations start on 16 bytes and hold a multiple of this.
inline constexpr int kDepthStep = 8;

struct Matrices {
  Address data;
  int64_t stride;  // between rows of weights, or between columns of the others
  int64_t batch_stride;

  constexpr Address at(uint32_t index, uint32_t batch) const {
    return data + index * stride + batch * batch_stride;
  }
};

struct Product {
  Matrices out, addend, weights;
  uint32_t rows;
  uint32_t first_tile = ~0U;  // an unused product has none
};

inline constexpr int kMaxProducts = 3;

// A fused SwiGLU or GeGLU: out = first * sigmoid(first * (linear + cubic * first^2)) * second, of
// the first two products: SiLU and GELU both have that form. A block then takes one group of rows
// from each.
struct Gate {
  Matrices out;  // absent if there is no gate
  float linear, cubic;
  Handover next;
};

// In a mixture of experts, each tile of columns has its own matrix. Either the tiles are single
// columns where they lie, or the columns have been sorted by expert into tiles with empty places.
struct Routing {
  Matrices choices;  // an I32 for each tile and batch; absent from other products
  Address columns;   // if sorted, an I32 for each place
  uint32_t first_expert, experts;
  Divisor sharing;  // if sorted, so many consecutive columns have one input
};

struct QGemmParams {
  Product products[kMaxProducts];  // of the same activations; the GEMM kernel takes one
  Gate gate;
  Routing routing;
  Matrices in;                        // of prepared activations, only `data` is used
  Address row_ranges, column_ranges;  // greatest magnitudes, where half precision needs them
  uint32_t columns, depth;
  Divisor column_tiles, row_tiles;  // a block's index is (batch, row tile, column tile)
  Divisor batches_per_weights;
  DType type;           // of the weights, for the kernel that takes every codebook
  uint32_t lanes_log2;  // GEMV: threads that share a set of rows, from 8 to the block's
};

struct RangeParams {
  Address out;
  Matrices in;
  DType type;
  Divisor rows;
  uint32_t count;  // rows of all batches
  uint32_t depth;
};

// A thread takes four activations; its index is (batch, column tile, group, column, quad).
struct PrepareParams {
  Address out;
  Matrices in;
  Address column_ranges;
  Routing routing;  // if the columns are sorted
  uint32_t columns, depth;
  Divisor tile_columns, groups, column_tiles;
  uint32_t count;
  Quantisation weights;
};

// GEMV -------------------------------------------------------------------------------------------

inline constexpr int kMaxGemvColumns = 8;

constexpr bool has_dp4a(int target) { return target >= 61; }

// Rows that a thread sums. More rows share each load of activations; sm_30 has only 63 registers.
constexpr int gemv_rows(int target, DType type, int columns) {
  if (target > 30) return columns == 1 ? 8 : 4;
  return columns <= 2 && quantisation(type).bits <= 5 ? 4 : 2;
}

// A gate's block has at least eight lanes for each set of rows in two groups.
constexpr int gate_threads(int rows) {
  return 2 * kGroupSize / rows * 8 > kQGemmThreads ? 2 * kQGemmThreads : kQGemmThreads;
}

// Activations prepared for one column of one panel: pieces of 16 bytes, interleaved as the
// weights'.
constexpr int gemv_pieces(int target) { return has_dp4a(target) ? 2 : 8; }
constexpr int gemv_panel_bytes(int target) { return (gemv_pieces(target) + 1) * kPieceStride; }

constexpr uint32_t gemv_column_bytes(int target, const Quantisation& weights, uint32_t depth) {
  constexpr uint32_t kPanelDepth = kPanelCells * kGroupSize;
  if (weights.bits == 0) return 4 * depth;
  return (depth + kPanelDepth - 1) / kPanelDepth * gemv_panel_bytes(target);
}

// With a codebook, a warp sums this many rows for one column.
inline constexpr int kCodebookRows = 4;

// GEMM -------------------------------------------------------------------------------------------

inline constexpr int kTileRows = kQGemmThreads;

enum class Arithmetic { kFloat, kHalf2, kDp4a, kTensorCore };

// F32 weights keep FP32 arithmetic everywhere: whoever stores 24 bits of precision wants them.
constexpr Arithmetic qgemm_arithmetic(int target, DType type) {
  if (type == DType::kF32) return Arithmetic::kFloat;
  if (target >= 70) return Arithmetic::kTensorCore;
  if (target == 60) return Arithmetic::kHalf2;
  return has_dp4a(target) && is_quantised(type) ? Arithmetic::kDp4a : Arithmetic::kFloat;
}

constexpr int tile_columns(int target, Arithmetic arithmetic) {
  if (arithmetic == Arithmetic::kTensorCore) return 128;
  return target == 30 ? 32 : 64;
}

// Words of prepared activations for one group of one column.
constexpr int tile_words(Arithmetic arithmetic) {
  if (arithmetic == Arithmetic::kFloat) return 32;
  return arithmetic == Arithmetic::kDp4a ? 11 : 16;
}

constexpr bool scales_columns(Arithmetic arithmetic) {
  return arithmetic == Arithmetic::kHalf2 || arithmetic == Arithmetic::kTensorCore;
}

// Tensor cores sum in FP32, so F16 weights can go in as they are.
constexpr bool scales_rows(Arithmetic arithmetic, DType type) {
  return arithmetic == Arithmetic::kHalf2 ||
         (arithmetic == Arithmetic::kTensorCore && type != DType::kF16);
}

}  // namespace oldflame::kernels
