// Activations on their way to a mat-vec. The kernel that makes them can leave a copy in the form
// that the mat-vec reads, which saves the launch that would prepare them.
#pragma once

#include "formats/packed.hpp"

namespace oldflame::kernels {

struct Handover {
  Address data = 0;  // 0 if nothing is handed over
  uint32_t tile_columns = 0;
  uint32_t depth = 0;
  Quantisation weights = {};  // with 0 bits, float weights: they take plain, contiguous columns
};

}  // namespace oldflame::kernels
