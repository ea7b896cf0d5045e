// Scaled dot-product attention (SDPA) and its backward pass, as flash attention, for tensors that
// are F32, F16 or BF16 throughout. Sums are FP32, and the scores are never all held.
// flash_attention.hpp runs the same forward kernels over a KV cache.
#pragma once

#include "ops/core/operation.hpp"

namespace oldflame::ops {

// softmax(scale * q . k + mask) . v. The three have one type and pass has_attention_rows(), as do
// outputs and gradients. Consecutive query heads share a key head. A query that sees no key gives
// zeros.
struct SdpaInputs {
  Tensor q;  // [key size, queries, heads, batches]
  Tensor k;  // [key size, keys, key heads, batches]
  Tensor v;  // [value size, keys, key heads, batches]
  // [keys, queries, heads, batches], of any strides, where any extent may be 1. A float type is
  // added; Bool hides a key where it is false.
  std::optional<Tensor> mask;
  float scale = 1;
  std::optional<int64_t> diagonal;  // causal: query i sees keys up to i + diagonal
  // Each weight is dropped with this probability, to the nearest 2^-16, by Philox at one offset.
  double dropout = 0;
  uint64_t seed = 0;
  uint64_t offset = 0;
};

// Whether rows are contiguous, and are whole, aligned runs of four elements.
bool has_attention_rows(const Tensor& tensor);

struct Sdpa {
  Tensor out;  // [value size, queries, heads, batches]
  SdpaInputs in;
  std::optional<Tensor> log_sum_exp;  // output, contiguous F32 [queries, heads, batches]
};

Refusal refusal(const Sdpa& op);
void run(Context& context, const Sdpa& op);

struct SdpaBackward {
  Tensor q_gradient, k_gradient, v_gradient;
  Tensor out_gradient;
  Tensor out;
  SdpaInputs in;
  Tensor log_sum_exp;
  Tensor workspace;  // as log_sum_exp
};

Refusal refusal(const SdpaBackward& op);
void run(Context& context, const SdpaBackward& op);

}  // namespace oldflame::ops
