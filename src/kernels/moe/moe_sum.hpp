// Parameters of the kernel that sums the results of each token's experts.
#pragma once

#include "../common/block_sizes.hpp"

namespace oldflame::kernels {

// All tensors are contiguous F32, with rows of whole, aligned vectors.
struct MoeSumParams {
  Address out, in, weights;
  Address residual;  // 0 if absent
  Divisor vectors;   // of a row
  uint32_t slots;
  uint32_t count;  // vectors of `out`
};

}  // namespace oldflame::kernels
