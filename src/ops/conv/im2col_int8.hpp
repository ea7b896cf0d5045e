// im2col for int8 convolution.
#pragma once

#include "ops/conv/convolution.hpp"

namespace oldflame::ops {

// What each window of a convolution sees of an image of bytes, as the rows of an Int8Gemm's
// factor: [taps in x, (y, (z,)) channels] for each place. All three tensors are I8 or all U8.
struct Im2colInt8 {
  // Contiguous [pitch, places in x, (y, (z,)) batches]. The pitch is the length of a patch, rounded
  // up to 16 bytes.
  Tensor out;
  Tensor in;  // contiguous [x, (y, (z,)) channels, batches]
  std::array<int64_t, 3> taps = {1, 1, 1};
  Sliding sliding;             // of one group
  std::optional<Tensor> zero;  // the one code that stands outside the image, if that is not 0
};

Refusal refusal(const Im2colInt8& op);
void run(Context& context, const Im2colInt8& op);

}  // namespace oldflame::ops
