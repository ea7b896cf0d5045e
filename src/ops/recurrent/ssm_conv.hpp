// The causal depthwise conv1d of state-space and linear attention layers. All tensors are F32 with
// contiguous rows, and the output may not overlap an input.
#pragma once

#include "ops/core/operation.hpp"

namespace oldflame::ops {

// Each channel has a filter of its own: out[c, t, s] = sum over i of in[t + i, c, s] * filters[i,
// c].
struct SsmConv {
  Tensor out;      // [channels, tokens, sequences]
  Tensor in;       // [taps - 1 + tokens, channels, sequences]
  Tensor filters;  // [taps, channels]
};

Refusal refusal(const SsmConv& op);
void run(Context& context, const SsmConv& op);

}  // namespace oldflame::ops
