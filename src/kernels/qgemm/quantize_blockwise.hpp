// Parameters of the kernels that make and undo the quantisations of bitsandbytes.
#pragma once

#include "../common/lines.hpp"
#include "formats/blockwise.hpp"

namespace oldflame::kernels {

// A warp takes a block.
struct QuantiseBlockwiseParams {
  Address codes, scales;
  Vector in;
  uint32_t count, block, blocks;
  Address level_table;  // 256 ascending floats; if 0, the codes are nibbles
  float ascending_levels[kNibbleLevels];
  uint64_t codes_by_rank;  // a nibble for each of those
};

// A thread block takes a row.
struct QuantiseRowsParams {
  Address codes, scales;
  Address outliers;  // a word for each column, or 0
  Vector in;
  uint32_t length;
  float threshold;
};

// A thread takes one weight, or eight, of a rectangle of the matrix.
struct DequantiseBlockwiseParams {
  BlockwiseMatrix weights;
  Vector out;
  uint32_t first_row, first_place;
  Divisor row_items;
  uint32_t items;
};

}  // namespace oldflame::kernels
