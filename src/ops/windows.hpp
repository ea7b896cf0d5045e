// Operators that slide a window over signals, images or films. They take F32, F16 and BF16 tensors
// of any strides, and the output may not overlap the input.
#pragma once

#include "ops/operation.hpp"

namespace oldflame::ops {

// Along one axis. At place p, tap t reads element p * step + t * dilation - padding. The output's
// extent says how many places there are.
struct Window {
  int64_t taps = 1;
  int64_t step = 1;
  int64_t padding = 0;
  int64_t dilation = 1;
};

// Lays out what each place's window sees as a row, so that a convolution becomes a product.
struct Patches {
  Tensor out;  // [taps in x * y * z * channels, places in x, y, z, batches]; padding is zeros
  Tensor in;   // [x, y, z, channels, batches]
  std::array<Window, 3> windows;
};

Refusal refusal(const Patches& op);
void run(Context& context, const Patches& op);

// Over the first two axes: each window's greatest element, or its mean with the padding as zeros.
struct Pool {
  Tensor out;
  Tensor in;
  std::array<Window, 2> windows;
  bool greatest = false;
};

Refusal refusal(const Pool& op);
void run(Context& context, const Pool& op);

enum class Filter {
  kNearest,
  kLinear,
  kSmoothedLinear,  // when it shrinks, it widens to take in every pixel
  kCubic,
};

// Scales the first two axes to the output's extents.
struct Resize {
  Tensor out;
  Tensor in;
  Filter filter = Filter::kNearest;
  bool align_corners = false;  // the centres of the corner pixels stay put, not the image's edges
};

Refusal refusal(const Resize& op);
void run(Context& context, const Resize& op);

}  // namespace oldflame::ops
