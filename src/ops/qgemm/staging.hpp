// Copies, in scratch memory, of operands that the qgemm kernels cannot read where they lie.
#pragma once

#include "ops/core/operation.hpp"

namespace oldflame::ops {

inline constexpr int64_t kScratchAlignment = 256;

// Whether the kernels can read this operand where it lies: packed, or float rows of whole vectors.
bool is_ready(const Tensor& operand);

// The ready copy that stage() would make at `address`. Weights with a codebook become F32.
Tensor staged_weights(const Tensor& weights, DevicePtr address);
Tensor staged_input(const Tensor& in, DevicePtr address);

// A multiple of kScratchAlignment.
int64_t room_for(const Tensor& copy);

void stage(Context& context, const Tensor& copy, const Tensor& operand);

}  // namespace oldflame::ops
