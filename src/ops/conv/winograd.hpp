// 3 x 3 convolutions by Winograd's F(4 x 4, 3 x 3), which takes a quarter of the multiplications
// and more memory traffic.
#pragma once

#include "ops/conv/convolution.hpp"
#include "ops/gemm/implicit_gemm.hpp"

namespace oldflame::ops::gemm {

// Each does the work if the method applies and is expected to beat `direct`, the same work as one
// implicit GEMM, and says whether it did.
bool try_winograd(Context& context, const Convolution& op, const ImplicitGemm& direct);
bool try_winograd(Context& context, const ConvolutionBackwardFilter& op,
                  const ImplicitGemm& direct);

}  // namespace oldflame::ops::gemm
