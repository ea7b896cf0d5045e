// What the plain and the fused launchers of flash decoding share.
#pragma once

#include "kernels/attention/flash_decoding.hpp"
#include "ops/attention/flash_attention.hpp"

namespace oldflame::ops {

bool is_decoding(const Context& context, const FlashAttention& op);

// For the operator alone. The launch fills in how the work is shared among blocks.
kernels::FlashDecodingParams decoding_params(const FlashAttention& op);
void launch_decoding(Context& context, const FlashAttention& op, kernels::FlashDecodingParams p);

}  // namespace oldflame::ops
