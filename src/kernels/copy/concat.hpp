// Parameters of the batched copy behind concatenation. A piece is one copy.
#pragma once

#include "../common/block_sizes.hpp"

namespace oldflame::kernels {

inline constexpr int kPieceAxes = 4;
inline constexpr int kMaxPieces = 32;
// Each thread moves this many, with all its loads in flight together.
inline constexpr int kPieceItems = 2;

struct BatchedCopyParams {
  struct Piece {
    Address out, in;
    uint32_t count, item_bytes, inner_axes;
    Divisor extents[kPieceAxes - 1];
    int32_t out_strides[kPieceAxes], in_strides[kPieceAxes];  // in bytes
  };

  uint32_t first_blocks[kMaxPieces];  // ascending; all ones for an unused piece
  Piece pieces[kMaxPieces];
};

}  // namespace oldflame::kernels
