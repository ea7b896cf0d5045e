// im2col, for signals, images or volumes. The output may not overlap the input.
#pragma once

#include "ops/conv/window.hpp"
#include "ops/core/operation.hpp"

namespace oldflame::ops {

// Lays out what each place's window sees as a row, so that a convolution becomes a GEMM.
//
// F32, F16 and BF16 may mix, and have any strides. I8 and U8 are for an Int8Gemm: the tensors are
// contiguous and of one type, and the output's rows are rounded up to 16 bytes.
struct Im2col {
  Tensor out;  // [taps in x * y * z * channels, places in x, (y, (z,)) batches]
  Tensor in;   // [x, (y, (z,)) channels, batches]
  int axes = 2;
  std::array<Window, 3> windows = {};
  std::optional<Tensor> zero = {};  // for I8 and U8: the code that pads the image, if that is not 0
};

Refusal refusal(const Im2col& op);
void run(Context& context, const Im2col& op);

}  // namespace oldflame::ops
