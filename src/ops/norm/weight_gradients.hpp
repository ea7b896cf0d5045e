// What layer norm's backward pass borrows from batch norm's.
#pragma once

#include "ops/norm/layer_norm.hpp"

namespace oldflame::ops {

// The gradients of a layer norm's weight and bias.
void sum_row_gradients(Context& context, const LayerNormBackward& op);

}  // namespace oldflame::ops
