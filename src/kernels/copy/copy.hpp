// Parameters of the copy kernels.
#pragma once

#include "../common/block_sizes.hpp"

namespace oldflame::kernels {

// Copies, gathers and scatters. An item is what one thread moves. With `indices`, each row of items
// looks up an index, and each side moves by that index times its own step.
struct CopyParams {
  Operand out, in, indices;
  Divisor row_items;
  int64_t out_step, in_step;
  int64_t table_rows;
  int64_t in_element_stride;  // copy_quantise
  uint32_t count;
  uint32_t unit_bytes;  // copy_bytes: 2, 4, 8 or 16
  bool zero_bad_rows;   // an index outside the table gives zeros, where false drops the row
};

}  // namespace oldflame::kernels
