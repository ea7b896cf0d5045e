// A handover fuses the quantisation of a GEMV's input into the kernel that computes it. That kernel
// leaves a copy in the form that the GEMV reads, which saves a launch.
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
