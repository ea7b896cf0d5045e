// Parameters of the masked softmax. The operands are indexed by row.
#pragma once

#include "../common/block_sizes.hpp"
#include "alibi.hpp"

namespace oldflame::kernels {

struct MaskedSoftmaxParams {
  Operand out, in, mask;
  Address sinks;
  Divisor queries, heads;
  uint32_t length;
  float scale;
  Slopes slopes;
};

}  // namespace oldflame::kernels
