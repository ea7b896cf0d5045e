// Kernel fusion: runs operators one after another in as few launches as can be.
#pragma once

#include <span>

#include "ops/fusion/step.hpp"

namespace oldflame::ops {

// How many steps after its own the last reader of a result comes.
using Lifetime = uint32_t;
// The caller may read the result too.
inline constexpr Lifetime kKept = 0;

// Has the effect of running each step in turn, except that a result which is not kept may be left
// unwritten. Without `lifetimes`, all are kept. Neighbouring steps share a launch where their
// addresses allow:
//
//   up to three GEMVs of one input            the projections to queries, keys and values
//   two such GEMVs and their gate             a feed-forward layer's first half, or its experts'
//   RoPE and writes to the KV cache           of queries, keys and values, with norms of heads
//   those and flash decoding                  for a few tokens
//   a GEMV, attention or gate before GEMVs    it lays its result out for them, through any norms
//   a norm or gate before larger GEMMs        it lays its result out for them, and they merge
//   the experts' routing, or their sum        with the norm and the router too, when decoding
void run_sequence(Context& context, std::span<const Step> steps,
                  std::span<const Lifetime> lifetimes = {});

}  // namespace oldflame::ops
