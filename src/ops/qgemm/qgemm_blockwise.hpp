// Products with the matrices of bitsandbytes and PyTorch, which are read where they lie.
#pragma once

#include "ops/qgemm/blockwise_matrix.hpp"

namespace oldflame::ops {

// out[row, column] = bias[row] + the sum over places of weights[place, row] * in[place, column], or
// with the weights transposed, as for the gradient of `in`.
//
// Sums are FP32, and neither levels nor activations are rounded, except that Volta's tensor cores
// take many columns of F16 or BF16 with the weights rounded to FP16's precision.
//
// Where the kernels cannot read the matrix, mostly because its rows are no multiple of 32 long,
// slices of it are dequantised into scratch memory instead.
struct BlockwiseGemm {
  Tensor out;  // a matrix of floats, with contiguous rows
  BlockwiseMatrix weights;
  Tensor in;                        // likewise
  std::optional<Tensor> bias = {};  // contiguous floats
  bool transposed = false;
};

Refusal refusal(const BlockwiseGemm& op);
void run(Context& context, const BlockwiseGemm& op);

}  // namespace oldflame::ops
