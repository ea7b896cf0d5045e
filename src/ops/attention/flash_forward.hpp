// The tiled forward pass of flash attention, which serves every host in one launch.
#pragma once

#include "kernels/attention/flash_forward.hpp"
#include "ops/attention/flash_attention.hpp"
#include "ops/attention/flash_sdpa.hpp"

namespace oldflame::ops {

using kernels::AttentionEngine;

// Tensor cores take F16 and quantised keys and values, and half2 takes an F16 cache. All else, and
// decoding, is multiplied in FP32, which keeps its range and its precision.
AttentionEngine forward_engine(const Context& context, const FlashAttention& op);
AttentionEngine forward_engine(const Context& context, const Sdpa& op);

// What the backward pass must agree with. Weights are dropped below a 16-bit draw.
int32_t diagonal_of(const SdpaInputs& in);
uint32_t drop_below_of(const SdpaInputs& in);
float kept_scale_of(const SdpaInputs& in);

// Each runs an accepted operator that is not empty.
void run_flash_forward(Context& context, const FlashAttention& op);
void run_flash_forward(Context& context, const Sdpa& op);

}  // namespace oldflame::ops
