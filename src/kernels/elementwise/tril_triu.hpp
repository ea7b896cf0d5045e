// Parameters of tril and triu.
#pragma once

#include "../common/block_sizes.hpp"

namespace oldflame::kernels {

struct TrilTriuParams {
  Operand out, in;
  Divisor columns, rows;
  uint32_t count;
  int32_t lowest, highest;
  float outside;
};

}  // namespace oldflame::kernels
