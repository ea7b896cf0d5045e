#pragma once

#include "ops/operation.hpp"

namespace oldflame::ops {

// A mixture of experts' product: out[m, s, t] = sum over k of weights[k, m, choices[s, t]] *
// in[k, s, t]. The choices are read on the card. A negative one gives zeros, and one past the last
// expert writes nothing.
struct ExpertMatMul {
  Tensor out;      // F32 [rows, slots, tokens], contiguous
  Tensor weights;  // [depth, rows, experts], as MatMul takes them
  Tensor in;       // F32 [depth, slots or 1, tokens]
  Tensor choices;  // I32 [slots, tokens]
};

Refusal refusal(const ExpertMatMul& op);
void run(Context& context, const ExpertMatMul& op);

}  // namespace oldflame::ops
