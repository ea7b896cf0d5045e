// Resizing (interpolating) the first one to three axes of [x, (y, (z,)) channels, batches] to the
// output's extents. Tensors have any strides, and are all F64, or each any of F32, F16 and BF16.
#pragma once

#include "kernels/resize/interpolation.hpp"
#include "ops/core/operation.hpp"

namespace oldflame::ops {

using kernels::Filter;
using kernels::Rounding;

// Pixel i of the output lies at (i + before) * times / over + after in the input, whose pixels lie
// at the whole numbers. The arithmetic is just so, in FP32 for all but F64, so that a host can
// make ties fall as its reference does.
struct PixelMap {
  double before = 0;
  double times = 1;
  double over = 1;
  double after = 0;
  double stretch = 1;  // of the filter; above 1 it smooths a shrinking image
};

struct Resampling {
  int axes = 2;
  std::array<PixelMap, 3> maps;
  Filter filter = Filter::kNearest;
  Rounding rounding = Rounding::kDown;  // of kNearest
  double cubic_slope = -0.75;           // Keys's parameter a
  // Taps beyond the edge are dropped and the others scaled up, where false repeats the edge.
  bool exclude_outside = false;
};

struct Resize {
  Tensor out;
  Tensor in;
  Resampling resampling;
  std::optional<double>
      outside;  // the value of a pixel that lies before the first or after the last
};

Refusal refusal(const Resize& op);
void run(Context& context, const Resize& op);

struct ResizeBackward {
  Tensor in_gradient;
  Tensor out_gradient;
  Resampling resampling;
};

Refusal refusal(const ResizeBackward& op);
void run(Context& context, const ResizeBackward& op);

}  // namespace oldflame::ops
