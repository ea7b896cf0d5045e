// Parameters of the norm that language models use in decoding.
#pragma once

#include "../common/block_sizes.hpp"

namespace oldflame::kernels {

// The operands are indexed by row.
struct NormParams {
  Operand out, in, weight, bias;
  uint32_t length;
  float epsilon;
  bool centre, unit_length;
};

}  // namespace oldflame::kernels
