// Parameters of the Map operator's kernels.
#pragma once

#include "../common/block_sizes.hpp"
#include "map_functions.hpp"

namespace oldflame::kernels {

struct MapParams {
  Operand out, a, b;
  uint32_t count;  // of elements, or of vectors of four
  Unary unary;
  Binary binary;
  float alpha, beta;
};

}  // namespace oldflame::kernels
