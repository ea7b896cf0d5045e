// 2-D depthwise convolutions with 3, 5 or 7 rows of taps, which have kernels of their own.
#pragma once

#include "ops/conv/convolution.hpp"

namespace oldflame::ops::gemm {

// Each does the work if those kernels take it, and says whether they did.
bool try_depthwise_2d(Context& context, const Convolution& op);
bool try_depthwise_2d(Context& context, const ConvolutionBackwardFilter& op);

}  // namespace oldflame::ops::gemm
