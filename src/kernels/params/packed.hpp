// The packed layout of quantised weights.
//
// A group is 32 consecutive weights of a row, stored as unsigned codes. A cell is one group of each
// of 8 consecutive rows. Cells are numbered along the rows first, and a panel holds 8 consecutive
// cells, interleaved in pieces of 16 bytes:
//
//   pieces 0 to 7            the first four words of each row's codes
//   pieces 8 to 2 x bits - 1 the remaining words, row after row
//   piece 2 x bits           16 bits of scale for each row
//   then, in K types         32 bits of block scale for each row (there, a panel spans one block)
//
// So eight lanes with a cell each read 128 contiguous bytes with every load, all at constant
// offsets from one pointer, and rows of any length need no padding.
#pragma once

#include "indexing.hpp"

namespace oldflame::kernels {

inline constexpr int kGroupSize = 32;
inline constexpr int kCellRows = 8;
inline constexpr int kPanelCells = 8;
inline constexpr int kPieceStride = 16 * kPanelCells;
// A slice of this many rows is a whole number of panels, whatever the row length.
inline constexpr int kSliceRows = kCellRows * kPanelCells;

// A weight is scale * (code - zero) - minimum.
struct Quantisation {
  int bits;
  int zero;
  bool has_block_scale;
  bool has_minimum;
  int scales;  // in a group: with 2, each covers 16 weights

  constexpr int scale_offset() const { return 2 * bits * kPieceStride; }
  constexpr int block_scale_offset() const { return scale_offset() + kPieceStride; }
  constexpr int panel_bytes() const {
    return block_scale_offset() + (has_block_scale ? 4 * kCellRows : 0);
  }
};

constexpr Quantisation quantisation(DType type) {
  switch (type) {
    case DType::kQ4_0: return {4, 8, false, false, 1};
    case DType::kQ5_0: return {5, 16, false, false, 1};
    case DType::kQ8_0: return {8, 128, false, false, 1};
    case DType::kQ4_K: return {4, 0, true, true, 1};
    case DType::kQ5_K: return {5, 0, true, true, 1};
    case DType::kQ6_K: return {6, 32, true, false, 2};
    default: return {};
  }
}

struct PackParams {
  Address packed, plain;
  int64_t plain_row_stride;
  Divisor row_items;  // groups to pack, blocks to unpack
  uint32_t rows;
  uint32_t count;
};

}  // namespace oldflame::kernels
