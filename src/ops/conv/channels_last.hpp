// Tensor cores and half2 are fastest on operands whose channels lie side by side. A convolution in
// another layout is worth copying into that one if it has enough channels.
#pragma once

#include <span>

#include "ops/conv/implicit_gemms.hpp"

namespace oldflame::ops::gemm {

// Runs it on such copies in scratch memory if that is estimated to beat `direct`, and says whether
// it did.
bool try_channels_last(Context& context, const Convolution& op,
                       std::span<const ImplicitGemm> direct);
bool try_channels_last(Context& context, const ConvolutionBackwardFilter& op,
                       std::span<const ImplicitGemm> direct);

}  // namespace oldflame::ops::gemm
