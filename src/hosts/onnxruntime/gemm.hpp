// GEMMs, with what is fused into them.
#pragma once

#include "kernels/elementwise/activation.hpp"
#include "onnxruntime/pass.hpp"
#include "ops/gemm/gemm.hpp"

namespace oldflame::onnx {

// activation(alpha * product + beta * bias + residual). Both addends broadcast, and may be absent.
struct Epilogue {
  Value bias, residual;
  kernels::Activation activation;
  double alpha = 1, beta = 1;

  // Of a node that fusion may have extended.
  static Epilogue of(const Call& c);
  // Whether a GEMM of this shape can do it all as it stores its results.
  bool fits(const Ints& shape) const;
  // In launches of its own, without alpha.
  Value apply(Call& c, Value x) const;
};

// Halves are summed in FP32 on every card, as by the CUDA provider.
inline constexpr ops::Method kSumsInFp32 = {.fp16_accumulation = false};

// As NumPy's matmul.
Value matmul(Call& c, Value a, Value b, const Epilogue& epilogue = {}, int output = kNoOutput);

}  // namespace oldflame::onnx
