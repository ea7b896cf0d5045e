// The feed-forward half of a mixture of experts' layer, as the steps that a host hands to
// run_sequence().
#pragma once

#include "selftest/fusion/decoder_layer.hpp"

namespace oldflame::selftest {

struct MoeBlockShape {
  DType weights;
  int64_t width;
  int64_t hidden;  // rows of an expert's gate and up matrices
  int64_t experts, slots, tokens;
};

// As Qwen3's: a norm, an F32 router, the best of its softmax with weights that sum to 1, SwiGLU
// experts, and their weighted sum plus `x`. The experts and the results come from `source`.
//
// The routing of several tokens reads random logits and not the router's result, so the experts'
// loads are uniformly random whatever `x` holds.
std::vector<ops::Step> make_moe_block(Lab& lab, const MoeBlockShape& shape, const Tensor& x,
                                      const TensorSource& source);

Check moe_block_check(const MoeBlockShape& shape);

}  // namespace oldflame::selftest
