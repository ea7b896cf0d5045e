// The functions of the Map operator, as both host and device code name them.
#pragma once

#include "../common/types.hpp"

namespace oldflame::kernels {

enum class Unary : int32_t {
  kIdentity,
  kAffine,  // x * alpha + beta
  kClamp,   // to [alpha, beta]
  kNeg,
  kAbs,
  kSquare,
  kSqrt,
  kExp,
  kTanh,
  kSigmoid,
  kRelu,
  kSilu,
  kGelu,         // the tanh form
  kGeluErf,      // the exact form
  kGeluQuick,    // x * sigmoid(1.702 x)
  kCappedSwish,  // y * sigmoid(alpha y), where y = min(x, beta)
  kSoftplus,
  kLog,
  kSin,
  kCos,
};

enum class Binary : int32_t {
  kNone,
  kAdd,
  kSub,
  kMul,
  kDiv,
  kMulCapped,  // a * (1 + b), with b clamped to [-beta, beta]
};

}  // namespace oldflame::kernels
