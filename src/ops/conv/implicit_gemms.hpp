// A convolution's direct sums, as implicit GEMMs.
#pragma once

#include <vector>

#include "ops/conv/convolution.hpp"
#include "ops/gemm/implicit_gemm.hpp"

namespace oldflame::ops::gemm {

// One, or one for each phase of a transposed convolution with a step.
std::vector<ImplicitGemm> implicit_gemms(const Convolution& op);
std::vector<ImplicitGemm> implicit_gemms(const ConvolutionBackwardFilter& op);

}  // namespace oldflame::ops::gemm
