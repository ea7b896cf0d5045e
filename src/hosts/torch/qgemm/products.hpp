// What the operators on quantised matrices share.
#pragma once

#include "ops/qgemm/blockwise_matrix.hpp"
#include "torch/tensors.hpp"

namespace oldflame::pytorch::qgemm {

// For operators that the CPU lacks, or would run on tensors of the wrong size without a check.
template <typename Op>
void run_or_raise(std::string_view name, const Op& op) {
  const ops::Refusal why = refusal(op);
  TORCH_CHECK(!why, name, ": ", why.value_or(""));
  run(op);
}

// Views of contiguous tensors, or of contiguous copies that last as long as this does.
class DenseViews {
 public:
  ops::Tensor flat(const at::Tensor& tensor) {
    return view_of(held_.emplace_back(tensor.contiguous().view(-1)));
  }

 private:
  c10::SmallVector<at::Tensor, 8> held_;
};

// All but the last dimension become one.
at::Tensor as_matrix(const at::Tensor& tensor);

// As F.linear, or with `transposed` as the gradient of its input.
at::Tensor blockwise_linear(std::string_view name, const at::Tensor& in,
                            const ops::BlockwiseMatrix& weights,
                            const std::optional<ops::Tensor>& bias = {}, bool transposed = false);

// Of bytes, as Int8Gemm takes them: the tensor itself if it will do.
at::Tensor with_aligned_rows(const at::Tensor& matrix);

}  // namespace oldflame::pytorch::qgemm
