// Softmax of attention scores, with a scale, a mask, ALiBi and sinks.
#pragma once

#include "ops/core/operation.hpp"

namespace oldflame::ops {

// What is done to attention scores before their softmax: score * scale + slope * mask.
struct ScoreBias {
  float scale = 1;
  // [keys, at least queries, heads, batches], repeating along the last two axes.
  std::optional<Tensor> mask;
  // ALiBi's greatest bias, which sets each head's slope. With 0 every slope is 1.
  float max_bias = 0;
  // F32 [heads]: one more score in each row, which takes weight and gives no output.
  std::optional<Tensor> sinks;
};

// Softmax along the rows of F32 [keys, queries, heads, batches], with an F16 or F32 mask. A row
// that is masked whole gives zeros.
struct MaskedSoftmax {
  Tensor out;
  Tensor in;
  ScoreBias bias;
};

Refusal refusal(const MaskedSoftmax& op);
void run(Context& context, const MaskedSoftmax& op);

}  // namespace oldflame::ops
