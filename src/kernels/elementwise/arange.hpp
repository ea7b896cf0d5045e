// Parameters of arange.
#pragma once

#include "../common/block_sizes.hpp"

namespace oldflame::kernels {

struct ArangeParams {
  Operand out;
  uint32_t count;
  float first, step;
};

}  // namespace oldflame::kernels
