// Recognises the routing and the weighted sum of a mixture of experts, which hosts spell out in
// many small steps.
#pragma once

#include "ops/fusion/sequencer.hpp"
#include "ops/moe/moe_route.hpp"

namespace oldflame::ops {

// An operator that has the effect of the steps before `end`.
template <typename Op>
struct Match {
  Op op;
  size_t end;
};

// Either may have `weights` that overlap what the operator's launch does not allow.
std::optional<Match<MoeRoute>> match_route(const Sequencer& sequencer, size_t first);
std::optional<Match<MoeSum>> match_sum(const Sequencer& sequencer, size_t first);

}  // namespace oldflame::ops
