// im2col, for signals, images or volumes. It takes F32, F16 and BF16 tensors of any strides, and
// the output may not overlap the input.
#pragma once

#include "ops/conv/window.hpp"
#include "ops/core/operation.hpp"

namespace oldflame::ops {

// Lays out what each place's window sees as a row, so that a convolution becomes a GEMM.
struct Im2col {
  Tensor out;  // [taps in x * y * z * channels, places in x, y, z, batches]; padding is zeros
  Tensor in;   // [x, y, z, channels, batches]
  std::array<Window, 3> windows;
};

Refusal refusal(const Im2col& op);
void run(Context& context, const Im2col& op);

}  // namespace oldflame::ops
