// grid_sample, which interpolates images at the points of a grid, and its backward pass. Tensors
// have any strides, and are all F64, or each any of F32, F16 and BF16. The gradients are added to
// F32 or F64 tensors that the caller has cleared, in an order that varies from run to run.
#pragma once

#include "kernels/resize/interpolation.hpp"
#include "ops/core/operation.hpp"

namespace oldflame::ops {

using kernels::Filter;
using kernels::GridPadding;

struct SampleGrid {
  Tensor places;  // [axes, x, y, (z,) batches]: x first, with -1 and 1 at the image's ends
  int axes = 2;   // or 3
  Filter filter = Filter::kLinear;
  GridPadding beyond = GridPadding::kZeros;
  bool align_corners = false;  // the ends are the centres of the outer pixels, and not their edges
};

struct GridSample {
  Tensor out;  // [x, y, (z,) channels, batches]
  Tensor in;
  SampleGrid grid;
};

Refusal refusal(const GridSample& op);
void run(Context& context, const GridSample& op);

struct GridSampleBackward {
  std::optional<Tensor> in_gradient;
  Tensor places_gradient;
  Tensor out_gradient;
  Tensor in;
  SampleGrid grid;
};

Refusal refusal(const GridSampleBackward& op);
void run(Context& context, const GridSampleBackward& op);

}  // namespace oldflame::ops
