// The activations that a GEMM's epilogue can apply.
#pragma once

#include "../common/types.hpp"

namespace oldflame::kernels {

struct Activation {
  enum Kind : int32_t {
    kNone,
    kClamp,      // to [alpha, beta]; NaN stays NaN
    kLeakyRelu,  // x * alpha below zero
    kSigmoid,
    kTanh,
    kSilu,
    kHardSigmoid,  // x * alpha + beta, clamped to [0, 1]
    kHardSwish,    // x * (x / 6 + 1 / 2, clamped to [0, 1])
    kGelu,         // the exact form
    kGeluTanh,
  };

  Kind kind = kNone;
  float alpha = 0;
  float beta = 0;

  static constexpr Activation relu() { return {kClamp, 0, __builtin_inff()}; }
};

}  // namespace oldflame::kernels
