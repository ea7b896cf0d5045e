// Flash attention and flash decoding over a KV cache, for language models.
#pragma once

#include "ops/softmax/softmax.hpp"

namespace oldflame::ops {

// softmax(bias(q . k)) . v, without ever holding all the scores. Head sizes are multiples of 8 up
// to 576. Keys and values are each of a float type or of one that Copy quantises to; the mask is
// F16. Consecutive query heads share a key head, and consecutive batches a key batch.
struct FlashAttention {
  Tensor out;  // F32 [value size, queries, heads, batches]
  Tensor q;    // F32 [key size, queries, heads, batches]
  Tensor k;    // [key size, keys, key heads, key batches]
  Tensor v;    // [value size, keys, key heads, key batches]
  ScoreBias bias;
  float soft_cap = 0;  // if not 0, a scaled score s becomes soft_cap * tanh(s / soft_cap)
};

Refusal refusal(const FlashAttention& op);
void run(Context& context, const FlashAttention& op);

}  // namespace oldflame::ops
