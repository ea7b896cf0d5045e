// Parameters of embedding_bag.
#pragma once

#include "../common/block_sizes.hpp"

namespace oldflame::kernels {

// A thread takes an element of the output.
struct EmbeddingBagParams {
  Operand out, winners, table_columns, indices, weights, offsets, sizes;
  int64_t row_stride = 0, table_rows = 0, skipped = 0;
  Divisor columns;
  uint32_t bags = 0, offset_count = 0, index_count = 0;
  bool mean = false, max = false;
};

}  // namespace oldflame::kernels
