// Parameters and tile shapes of the quantised GEMM (qgemm).
#pragma once

#include "fp64_engine.hpp"
#include "operands.hpp"

namespace oldflame::kernels {

// A Product, with what the GEMM kernel needs beside it. In a mixture of experts its addend has a
// row for each expert, which every column takes.
struct TiledProduct : Product {
  Address in;          // prepared activations
  Address row_ranges;  // where half precision needs them
  bool has_vectors;    // `out` and `addend` are made of whole, aligned vectors of four
  bool is_guest;       // its weights are kGuestType, and the module's are not
};

// The tiles that do not fill a last wave are cut along the depth. Blocks take the whole tiles
// first, then the first piece of each cut tile, then the second, and so on. The last piece is what
// is left, and runs in the places that the others leave free.
struct DepthSplit {
  uint32_t whole_tiles;
  Divisor tiles;
  uint32_t pieces, steps;     // of a cut tile, and of a piece
  Address partials, tickets;  // a tile of floats for each piece, and a word for each cut tile
};

struct QGemmParams {
  TiledProduct products[kMaxProducts];  // their row tiles are counted together
  Routing routing;
  DepthSplit split;
  Address column_factors;  // one for each place, where half precision scales columns
  uint32_t columns, depth;
  // A tile's index is (batch, row tile, column tile), or if routed (batch, column tile, row tile),
  // so that the blocks that run together share the larger operand.
  Divisor column_tiles, row_tiles;
  Divisor batches_per_weights;
};

// Files of Q4_K and Q5_K keep some matrices in Q6_K, which may join their launches.
inline constexpr DType kGuestType = DType::kQ6_K;
constexpr bool takes_guests(int target, DType type) {
  return target > 30 && (type == DType::kQ4_K || type == DType::kQ5_K);
}

inline constexpr int kTileRows = kQGemmThreads;

enum class Arithmetic { kFloat, kHalf2, kDp4a, kTensorCore, kFp64Triples, kFp64Pairs };

// F32 weights keep FP32 arithmetic everywhere: whoever stores 24 bits of precision wants them.
constexpr Arithmetic qgemm_arithmetic(int target, DType type) {
  if (type == DType::kF32) return Arithmetic::kFloat;
  if (target >= 70) return Arithmetic::kTensorCore;
  if (target == 60) return Arithmetic::kHalf2;
  return has_dp4a(target) && is_quantised(type) ? Arithmetic::kDp4a : Arithmetic::kFloat;
}

// sm_35 also has the FP64 engine for quantised weights, which the tuning may choose.
inline constexpr int kFp64Target = 35;
constexpr Arithmetic fp64_arithmetic(DType type) {
  return fields_in_double(quantisation(type)) == 3 ? Arithmetic::kFp64Triples
                                                   : Arithmetic::kFp64Pairs;
}
constexpr bool is_fp64(Arithmetic arithmetic) {
  return arithmetic == Arithmetic::kFp64Triples || arithmetic == Arithmetic::kFp64Pairs;
}

// Such activations are rounded to whole steps, and their layout depends on the type of the weights.
constexpr bool rounds_to_steps(Arithmetic arithmetic) {
  return arithmetic == Arithmetic::kDp4a || is_fp64(arithmetic);
}

constexpr int tile_columns(int target, Arithmetic arithmetic) {
  if (arithmetic == Arithmetic::kTensorCore || target / 10 == 5) return 128;
  return target == 30 ? 32 : 64;
}

// For experts and small batches.
inline constexpr int kNarrowColumns = 32;

// The blocks that share a multiprocessor.
constexpr int resident_tiles(int target, Arithmetic arithmetic, int columns) {
  if (is_fp64(arithmetic)) return 2;
  if (arithmetic == Arithmetic::kFloat) return columns == 128 ? 2 : 3;
  return columns == tile_columns(target, arithmetic) ? 2 : 3;
}

// Words of prepared activations for one group of one column.
constexpr int tile_words(Arithmetic arithmetic) {
  if (arithmetic == Arithmetic::kFloat) return 32;
  if (arithmetic == Arithmetic::kFp64Triples) return sizeof(Quartet<3>) / 16;
  if (arithmetic == Arithmetic::kFp64Pairs) return sizeof(Quartet<2>) / 16;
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
