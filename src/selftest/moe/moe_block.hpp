// The feed-forward half of a mixture of experts' layer, as the steps that a host hands to
// run_sequence().
#pragma once

#include "kernels/moe/moe_route.hpp"
#include "selftest/fusion/decoder_layer.hpp"

namespace oldflame::selftest {

// Qwen3's and Mixtral's.
inline constexpr kernels::RoutingRule kBestOfSoftmax = {.gating = kernels::Gating::kSoftmax,
                                                        .weighting = kernels::Weighting::kOverSum,
                                                        .least_sum = 0x1p-14F};

// Adds the steps in which llama.cpp spells a rule out, and returns the weights of the first `slots`
// experts of `order`. That is I32, and shaped like `logits`.
Tensor add_routing(Lab& lab, std::vector<ops::Step>& steps, const kernels::RoutingRule& rule,
                   const Tensor& logits, const std::optional<Tensor>& bias, const Tensor& order,
                   int64_t slots);

// The indices of the values, from the greatest down. Of equal ones, the earlier comes first.
Values ranking(std::span<const double> values);

struct MoeBlockShape {
  DType weights;
  int64_t width;
  int64_t hidden;  // rows of an expert's gate and up matrices
  int64_t experts, slots, tokens;
  bool biases = false;  // on every product, with gpt-oss's clamped gate
};

// As Qwen3's: a norm, an F32 router, kBestOfSoftmax, SwiGLU experts, and their weighted sum plus
// `x`. The experts and the large results come from `source`.
//
// The routing of more tokens than a GEMV takes reads random logits and not the router's result, so
// the experts' loads are uniformly random whatever `x` holds.
std::vector<ops::Step> make_moe_block(Lab& lab, const MoeBlockShape& shape, const Tensor& x,
                                      const TensorSource& source);

// With `launches`, it must take at most so many.
Check moe_block_check(const MoeBlockShape& shape, int64_t launches = 0);

}  // namespace oldflame::selftest
