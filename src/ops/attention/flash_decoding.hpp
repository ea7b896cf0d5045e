// Flash decoding: attention for a few queries, in one launch that can also prepare the new tokens.
#pragma once

#include "ops/attention/flash_sdpa.hpp"
#include "ops/fusion/fused.hpp"

namespace oldflame::ops {

// Each runs an accepted operator that is not empty, or gives false if it is one for the tiled
// kernels.
bool try_flash_decoding(Context& context, const FlashAttention& op, const Handover& next = {});
bool try_flash_decoding(Context& context, const Sdpa& op);

// Attention together with the steps between it and the projections. Each job may have an RMS norm
// of its heads and a rotation. The results of those are never written, so nothing else may need
// them, and `writes_out` of the jobs is ignored.
struct FusedDecoding {
  const FlashAttention* attention = nullptr;
  RopeJob q;  // gives the queries and has no `store`; may be empty
  RopeJob k;  // its `store` writes the keys' cache; empty if there are no new keys
  RopeJob v;  // likewise; also empty if the values are a view of the keys
  Handover next;
  bool writes_out = true;  // false if only `next` is read
};

// Checks shapes, types, that each step feeds the next, and that nothing written overlaps anything
// else that the launch uses. The steps themselves have been accepted.
bool can_fuse(const Context& context, const FusedDecoding& op);
void run(Context& context, const FusedDecoding& op);

}  // namespace oldflame::ops
