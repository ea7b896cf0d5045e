// Programs like those that torch.compile makes of a transformer, for checks and benchmarks.
#pragma once

#include "ops/fuser/fused_kernel.hpp"
#include "selftest/lab.hpp"

namespace oldflame::selftest {

struct FusedCase {
  enum Kind { kBiasGeluDropout, kSoftmax, kResidualRmsNorm, kLayerNormBackward, kBiasGradient };

  // make(type, extents) gives each tensor, whether it is read or written.
  ops::FusedKernel kernel(const std::function<Tensor(DType, Shape)>& make) const;

  Kind kind;
  DType type;
  int64_t length, rows;
};

Check fused_check(const FusedCase& shape, Scope scope = Scope::kFull);
// Each function that programs may apply gives just what Pointwise does.
Check fused_functions_check(DType arithmetic);
// A program of every kind of instruction, on small whole numbers in random types and layouts.
Check random_program_check(unsigned seed);

}  // namespace oldflame::selftest
