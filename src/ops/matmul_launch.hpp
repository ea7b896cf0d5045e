// Launching the matrix kernels on operands that are already as they want them.
#pragma once

#include "ops/matmul.hpp"

namespace oldflame::ops {

// Whether the kernels can read this operand where it lies: packed, or float rows of whole vectors.
bool is_ready(const Tensor& operand);

// In these two, `op` has one axis of batches, its weights are ready, and its input is ready F32.
int64_t scratch_needed(const Context& context, const MatMul& op);
void launch_matmul(Context& context, const MatMul& op, DevicePtr scratch);

}  // namespace oldflame::ops
