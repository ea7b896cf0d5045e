// Softmax and log softmax along any axis of F32, F16, BF16 or F64 tensors of any strides. The first
// three may mix. The same launch can scale attention scores, and add a mask, ALiBi and sinks.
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

struct Softmax {
  Tensor out;
  Tensor in;
  int axis = 0;
  bool logarithm = false;
  bool zero_masked = false;  // a line that is all minus infinity gives zeros, and not NaN
  // Only along axis 0, of [keys, queries, heads, batches] in a type other than F64.
  ScoreBias bias = {};
};

Refusal refusal(const Softmax& op);
void run(Context& context, const Softmax& op);

struct SoftmaxBackward {
  Tensor in_gradient;
  Tensor out_gradient;
  Tensor out;
  int axis = 0;
  bool logarithm = false;
};

Refusal refusal(const SoftmaxBackward& op);
void run(Context& context, const SoftmaxBackward& op);

}  // namespace oldflame::ops
