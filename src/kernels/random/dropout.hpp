// Parameters of dropout.
#pragma once

#include "random.hpp"

namespace oldflame::kernels {

// The tensors are contiguous.
struct DropoutParams {
  Address out, kept, in;
  DType type;
  uint32_t count;
  bool aligned;
  uint32_t threshold;  // an element is dropped if its word is lower
  float scale;
  RandomSource source;
};

}  // namespace oldflame::kernels
