// Parameters of the kernel that adds the chosen experts' biases.
#pragma once

#include "../common/block_sizes.hpp"

namespace oldflame::kernels {

struct AddExpertBiasParams {
  Operand out, in, indices;
  Address table;
  int64_t table_stride;
  Divisor length;
  uint32_t table_rows, count;
};

}  // namespace oldflame::kernels
