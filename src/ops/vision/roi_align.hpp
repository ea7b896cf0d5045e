// roi_align and its backward pass. Tensors have any strides, and are all F64, or each any of F32,
// F16 and BF16. The gradient is added with atomics to an F32 or F64 tensor that the caller has
// cleared, in an order that varies from run to run.
#pragma once

#include "ops/core/operation.hpp"

namespace oldflame::ops {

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
