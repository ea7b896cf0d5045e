// Repacking quantised weights, in place and reversibly, for the qgemm kernels.
#pragma once

#include "ops/core/operation.hpp"

namespace oldflame::ops {

// Whether these are weights that can be packed: a contiguous matrix or stack of experts, of a type
// that has a packed layout, that would grow by at most 5%. Reads no address.
bool is_packable(const Tensor& weights);

// The room that packable weights need at their address, which must be a multiple of 16 (and of 128
// for speed). It is never less than their plain size.
size_t packed_bytes(const Tensor& weights);

// Both queue the work and set `weights.packed`. Only QGemm and GatherRows read a packed matrix,
// and only MoeGemm a packed stack: whole, and on the card that packed it.
void pack_weights(Context& context, Tensor& weights);
void unpack_weights(Context& context, Tensor& weights);

}  // namespace oldflame::ops
