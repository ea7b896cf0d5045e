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

// Each type of weights reads a form of its own, and a layer's projections often have two types.
inline constexpr int kMaxHandovers = 2;

struct Handovers {
  Handover to[kMaxHandovers];
};

// The factor of an RMS norm is one number for a whole column, so it can follow the product. The
// kernel that computes the column hands it over times the norm's weight, and leaves the sum of
// squares of each group. The GEMV adds those up and scales its results. All of this is FP32.
struct LateNorm {
  Address squares = 0;  // on 16 bytes, with room for whole vectors; 0 if there is no such norm
  float epsilon = 0;
};

// The first half of a LateNorm.
struct EarlyHandover {
  Address squares = 0;
  Address weight = 0;
  Handovers next;
};

}  // namespace oldflame::kernels
