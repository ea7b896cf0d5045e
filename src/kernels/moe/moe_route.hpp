// Parameters of the kernels that choose each token's experts and their weights.
#pragma once

#include "../qgemm/handover.hpp"

namespace oldflame::kernels {

// A block takes a token, and a thread an expert.
inline constexpr int kMaxRoutedExperts = 1024;

// What turns logits into scores.
enum class Gating { kNone, kSoftmax, kSigmoid };
// What is done to the chosen experts' scores.
enum class Weighting { kNone, kOverSum, kSoftmax };

struct RoutingRule {
  Gating gating = Gating::kNone;
  // Only the experts of the best groups can be chosen. A group is as good as its best two together.
  uint32_t groups = 1, kept_groups = 1;
  Weighting weighting = Weighting::kNone;
  float least_sum = 0;  // for kOverSum
  float scale = 1;
};

// All tensors are contiguous, with a row for each token.
struct MoeRouteParams {
  Address logits;
  Address bias;     // if present, added to the scores for ranking them
  Address order;    // the first `ranked` experts, best first
  Address weights;  // of the first `slots`
  uint32_t experts, ranked, slots;
  Divisor group_size;
  RoutingRule rule;
};

// The logits are the router's matrix times the RMS norm of `in`. A token has a block for each
// expert, and one more that writes the norm.
struct MoeRouterParams {
  MoeRouteParams route;
  Address in, norm_weight, normal;
  Address matrix, matrix_bias;
  Address tickets;  // a word for each token
  Handover next;    // for the norm, with a tile for each token
  Divisor blocks;   // of a token
  uint32_t length;
  float epsilon;
};

}  // namespace oldflame::kernels
