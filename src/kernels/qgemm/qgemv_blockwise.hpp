// Parameters of the GEMV for the matrices of bitsandbytes and PyTorch.
#pragma once

#include "../common/lines.hpp"
#include "formats/blockwise.hpp"
#include "operands.hpp"

namespace oldflame::kernels {

inline constexpr int kBlockwiseGemvColumns = 4;

// Of a warp. sm_30 has only 63 registers.
constexpr int blockwise_gemv_rows(int target, int columns) {
  if (target > 30) return 4;
  return columns == 1 ? 2 : 1;
}

// Columns of any float type, with contiguous elements.
struct FloatColumns {
  constexpr Vector operator[](uint32_t column) const { return {data + column * stride, type}; }

  Address data;
  int64_t stride;
  DType type;
};

struct BlockwiseGemvParams {
  BlockwiseMatrix weights;
  FloatColumns out, in;
  Vector bias;
  uint32_t columns;
  Divisor column_tiles;  // a block's index is (row tile, column tile)
  bool pairs_groups;     // groups 2i and 2i + 1 of each row share a scale
};

}  // namespace oldflame::kernels
