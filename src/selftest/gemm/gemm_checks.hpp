// Checks of matrix products and convolutions of any shape, against sums in double precision.
#pragma once

#include "ops/conv/convolution.hpp"
#include "selftest/lab.hpp"

namespace oldflame::selftest {

struct GemmCase {
  DType type;
  int64_t rows, columns, depth;
  ops::Method method = {};
  int transposed = 0;  // bits for a, b and out
  int64_t batches = 1;
  bool shares_b = false;  // among the batches
  bool terms = false;     // alpha, beta, an addend of one row and a residual
  ops::Activation activation = {};
};

Check gemm_check(const GemmCase& shape, Scope scope = Scope::kFull);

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
