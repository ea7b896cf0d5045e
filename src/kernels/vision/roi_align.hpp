// Parameters of roi_align.
#pragma once

#include "../common/pixel.hpp"

namespace oldflame::kernels {

struct RoiAlignParams {
  PixelWalk walk;
  Image out, in;
  Operand corners, batches;  // by region
  int64_t corner_stride, batch_count;
  double scale;
  int32_t samples;
  bool aligned, greatest;
};

}  // namespace oldflame::kernels
