// Work whose only limit is the card's memory bandwidth, or its FP32 arithmetic.
#pragma once

#include "ops/core/operation.hpp"

namespace oldflame::ops {

// The addresses and the size are multiples of 16, and the size is below 32 GiB.
void probe_copy(Context& context, DevicePtr out, DevicePtr in, int64_t bytes);

inline constexpr float kProbeFactor = 0.999F;
inline constexpr float kProbeAddend = 0.25F;

// Gives each element of `out`, which is contiguous F32 of whole blocks of kernels::kProbeThreads, a
// thread that repeats x = x * kProbeFactor + kProbeAddend. Returns the multiply-adds queued.
int64_t probe_fma(Context& context, const Tensor& out, int trips);

}  // namespace oldflame::ops
