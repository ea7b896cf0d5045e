// Half-precision arithmetic scales each row of weights by a bound on its magnitudes, its range. A
// host that finds the ranges once and keeps them saves every GEMM a launch and a pass over the
// rows.
#pragma once

#include "ops/core/operation.hpp"

namespace oldflame::ops {

// A byte for each row, or 0 if this compile target does not scale such weights. Reads no address.
int64_t row_range_bytes(int target, const Tensor& weights);

// Of weights that need ranges and are packed or otherwise ready. They hold for any layout.
void find_row_ranges(Context& context, const Tensor& weights, DevicePtr out);

}  // namespace oldflame::ops
