// The fused launches on either side of a mixture's experts: their choice, and their weighted sum.
// All tensors are contiguous, with a row for each token, and none is empty.
#pragma once

#include "kernels/moe/moe_route.hpp"
#include "ops/norm/rms_norm.hpp"
#include "ops/qgemm/qgemm.hpp"

namespace oldflame::ops {

// For several tokens, no output may overlap the logits, unless it is the same memory.
struct MoeRoute {
  Tensor order;                // I32 [ranked, tokens]: the experts by their scores, best first
  Tensor weights;              // F32 [slots, tokens], of the first of those
  Tensor logits;               // F32 [experts, tokens]
  std::optional<Tensor> bias;  // F32 [experts], added to the scores only for ranking them
  kernels::RoutingRule rule;
};

void run(Context& context, const MoeRoute& op);

// Whether one launch can do the norm, the product of its result, and the routing of that.
bool can_join(const Norm& norm, const QGemm& router, const MoeRoute& route);
// The logits are left at `route.logits`, which like the other outputs overlaps no other tensor.
void run(Context& context, const Norm& norm, const QGemm& router, const MoeRoute& route,
         const kernels::Handover& next);

// All F32, with rows of whole, aligned vectors. `out` may be the residual, and overlaps no other.
struct MoeSum {
  Tensor out;      // [rows, tokens]
  Tensor in;       // [rows, slots, tokens]
  Tensor weights;  // [slots, tokens]
  std::optional<Tensor> residual;
};

void run(Context& context, const MoeSum& op);

}  // namespace oldflame::ops
