// The activation that a GEMM's epilogue applies.
#pragma once

#include "functions.hpp"

namespace oldflame::kernels {

// The functions that the epilogue has.
inline constexpr Function kActivations[] = {
    Function::kCopy, Function::kClamp,   Function::kLeakyRelu,   Function::kSigmoid,
    Function::kTanh, Function::kSilu,    Function::kHardSigmoid, Function::kHardSwish,
    Function::kGelu, Function::kGeluTanh};

// function(x, alpha, beta). For kClamp, alpha must not be above beta.
struct Activation {
  Function function = Function::kCopy;
  float alpha = 0;
  float beta = 0;

  static constexpr Activation relu() { return {Function::kClamp, 0, __builtin_inff()}; }

  constexpr bool is_identity() const { return function == Function::kCopy; }
  // Its place in kActivations, or -1.
  constexpr int index() const {
    int place = 0;
    for (const Function known : kActivations) {
      if (known == function) return place;
      ++place;
    }
    return -1;
  }
};

}  // namespace oldflame::kernels
