// Parameters of the kernels that quantise by a scale and a zero point.
#pragma once

#include "../common/block_sizes.hpp"

namespace oldflame::kernels {

struct QuantiseParams {
  Operand out, in, scale, zero;
  uint32_t count;
  float lowest, highest;  // of the codes
};

// Each block leaves 16 bytes at `partials`, and the last to finish merges them.
struct QuantisationRangeParams {
  Operand in;
  Address scale, zero, partials, ticket;
  uint32_t count, blocks;
};

}  // namespace oldflame::kernels
