// Matrices as bitsandbytes and PyTorch quantise them. The user owns these tensors and may save them
// at any time, so they are never packed: codes and scales are read where they lie.
//
// A weight is level(code) * scale + offset, and a block of neighbouring weights shares one scale.
#pragma once

#include "packed.hpp"

namespace oldflame::kernels {

enum class CodeLayout : uint32_t {
  // Row after row with no padding, two to a byte and the high nibble first. Blocks run on from one
  // row into the next.
  kNibbles,
  // Likewise, but a byte chooses one of 256 levels.
  kIndexBytes,
  // Row after row. A code is its own level, and each row has one scale.
  kSignedBytes,
  // As PyTorch's CUDA kernels have it, in words [rows / 8][tiles][8 rows][4][groups of a tile].
  // Word t of a group has its weights 2t + 8i in nibble i, and the weights after those in nibble
  // 4 + i. Scales are [blocks][rows], and each is followed by its offset.
  kInt4Tiles,
};

inline constexpr int kNibbleLevels = 16;
inline constexpr int kByteLevels = 256;
inline constexpr int kNestedBlock = 256;

// Scales that are quantised in their turn: levels[byte] * scales[index / kNestedBlock] + *offset.
struct NestedScales {
  Address levels, scales, offset;  // all 0 if the scales are floats
};

struct BlockwiseMatrix {
  constexpr uint32_t scale_index(uint32_t row, uint32_t place) const {
    return block.quotient(row * flat_length + place) * block_step + row * row_step;
  }
  constexpr bool is_nested() const { return nested.levels != 0; }
  constexpr bool has_offsets() const { return layout == CodeLayout::kInt4Tiles; }

  Address codes;
  CodeLayout layout;
  uint32_t rows, length;
  uint32_t tile_groups;  // 1, 2 or 4

  Address scales;
  DType scale_type;
  Divisor block;
  uint32_t flat_length, block_step, row_step;
  uint32_t scale_count;
  float unit;  // multiplies scales that are not nested
  NestedScales nested;

  Address level_table;  // of floats; if 0, `levels` serves
  float levels[kNibbleLevels];
};

}  // namespace oldflame::kernels
