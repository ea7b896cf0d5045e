// The check of a convolution of any shape, against sums in double precision.
#pragma once

#include <array>

#include "ops/conv/convolution.hpp"
#include "selftest/lab.hpp"

namespace oldflame::selftest {

struct ConvolutionCase {
  enum Pass { kForward, kTransposed, kWeights };

  DType type;
  Pass pass;
  std::array<int64_t, 3> elements, taps;  // 1 along the axes that `sliding` lacks
  int64_t inputs, outputs;                // channels of a group
  ops::Sliding sliding = {};
  ops::Method method = {};
  int64_t batches = 2;
  int64_t more_padding = 0;  // at the far end of each axis
  bool channels_last = false;
  bool terms = false;  // a bias, a residual and ReLU
};

Check convolution_check(const ConvolutionCase& shape, Scope scope = Scope::kFull);

}  // namespace oldflame::selftest
