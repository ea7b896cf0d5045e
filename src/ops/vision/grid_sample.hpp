// Reading images at places that a tensor gives. Tensors have any strides, and are all F64, or each
// any of F32, F16 and BF16. The gradients are added to F32 or F64 tensors that the caller has
// cleared, in an order that varies from run to run.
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

// A region of a batch that does not exist is all zeros.
struct Rois {
  Tensor corners;  // [4, regions]: x1, y1, x2, y2
  Tensor batches;  // [regions], of any type
  double scale = 1;
  int64_t samples = 0;  // along each axis of a bin; 0 for one to a pixel
  // Shifts the corners by half a pixel, where false makes each region at least a pixel wide.
  bool aligned = false;
};

// Cuts each region into the output's bins, and gives the mean of bilinear samples in each.
struct RoiAlign {
  Tensor out;  // [x, y, channels, regions]
  Tensor in;   // [x, y, channels, batches]
  Rois regions;
  bool greatest = false;  // ONNX's other mode: the greatest weighted corner of any sample
};

Refusal refusal(const RoiAlign& op);
void run(Context& context, const RoiAlign& op);

struct RoiAlignBackward {
  Tensor in_gradient;
  Tensor out_gradient;
  Rois regions;
};

Refusal refusal(const RoiAlignBackward& op);
void run(Context& context, const RoiAlignBackward& op);

}  // namespace oldflame::ops
