// The recurrence of linear attention layers (Gated DeltaNet). All tensors are F32 with contiguous
// rows, and no output may overlap an input.
#pragma once

#include "ops/core/operation.hpp"

namespace oldflame::ops {

// The gated delta rule. Each head keeps a square state S, which maps keys to values. For each
// token:
//
//   S = S diag(exp(log_decay));   S += rate (v - S k) k';   out = scale S q
//
// Head h takes the queries and keys of head h % key heads. The size is at most 128.
struct GatedDeltaRule {
  Tensor out;  // [size, heads, tokens, sequences]
  // [size, size, heads, sequences, snapshots]: S after the last token, after the one before it, and
  // so on. Snapshots beyond the number of tokens are left as they are.
  Tensor states_out;
  Tensor q;          // [size, key heads, tokens, a divisor of the sequences]
  Tensor k;          // as q
  Tensor v;          // as out
  Tensor log_decay;  // [size or 1, heads, tokens, sequences]
  Tensor rate;       // [1, heads, tokens, sequences]
  Tensor state;      // [size, size, heads, sequences], with rows along the key
  float scale = 1;
};

Refusal refusal(const GatedDeltaRule& op);
void run(Context& context, const GatedDeltaRule& op);

}  // namespace oldflame::ops
