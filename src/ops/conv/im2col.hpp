// Operators that slide a window over signals, images or films. They take F32, F16 and BF16 tensors
// of any strides, and the output may not overlap the input.
#pragma once

#include "ops/core/operation.hpp"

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
struct Im2col {
  Tensor out;  // [taps in x * y * z * channels, places in x, y, z, batches]; padding is zeros
  Tensor in;   // [x, y, z, channels, batches]
  std::array<Window, 3> windows;
};

Refusal refusal(const Im2col& op);
void run(Context& context, const Im2col& op);

}  // namespace oldflame::ops
