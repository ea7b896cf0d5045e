// Parameters of searchsorted.
#pragma once

#include "../common/block_sizes.hpp"
#include "../common/ordering.hpp"

namespace oldflame::kernels {

struct SearchSortedParams {
  Ordering order;
  Operand out, values, rows;  // by value
  int64_t step = 0;
  uint32_t bytes = 0, out_bytes = 0, count = 0, length = 0;
  bool above = false, member = false, unsorted = false, invert = false;
};

}  // namespace oldflame::kernels
