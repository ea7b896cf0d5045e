// What row norms borrow from channel norms.
#pragma once

#include "ops/norm/layer_norm.hpp"

namespace oldflame::ops {

// The gradients of a row norm's weight and bias.
void sum_row_gradients(Context& context, const LayerNormBackward& op);

}  // namespace oldflame::ops
