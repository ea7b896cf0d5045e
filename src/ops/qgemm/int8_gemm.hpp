// int8 GEMM with zero points, scales and a fused epilogue.
#pragma once

#include "kernels/elementwise/activation.hpp"
#include "ops/core/operation.hpp"

namespace oldflame::ops {

// out[n, m, ...] = sum over k of (left[k, m, ...] - zero) * (right[k, n, ...] - zero), exactly, in
// 32 bits. A float output is that times both scales, plus both biases and the residual, through the
// activation.
struct Int8Gemm {
  struct Factor {
    // I8 or U8. Rows are contiguous, and each starts a run of whole, aligned 16 bytes. The batches
    // repeat to fill the output's.
    Tensor codes;
    // One element, or one for each row.
    std::optional<Tensor> zero;
    std::optional<Tensor> scale;
    std::optional<Tensor> bias;
  };

  Tensor out;  // I32, F32, F16 or BF16, with contiguous rows
  Factor left, right;
  std::optional<Tensor> residual;  // floats, shaped as `out`, with contiguous rows
  kernels::Activation activation;
};

inline constexpr int kInt8RowBytes = 16;

Refusal refusal(const Int8Gemm& op);
void run(Context& context, const Int8Gemm& op);

}  // namespace oldflame::ops
