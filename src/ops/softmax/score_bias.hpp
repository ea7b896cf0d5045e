// What softmax and attention share about masks, slopes and sinks.
#pragma once

#include <algorithm>
#include <bit>

#include "kernels/softmax/alibi.hpp"
#include "ops/core/launching.hpp"
#include "ops/softmax/softmax.hpp"

namespace oldflame::ops {

// `scores` is [keys, queries, heads, batches].
inline Refusal refuse_bias(const ScoreBias& bias, const Extents& scores) {
  if (bias.sinks) {
    if (auto no = refuse_unless_float_rows("sinks", *bias.sinks)) return no;
    if (bias.sinks->extent[0] != scores[2]) return refuse("sinks", *bias.sinks, "be one a head");
  }
  if (!bias.mask) return {};
  const Tensor& mask = *bias.mask;
  if ((mask.type != DType::kF16 && mask.type != DType::kF32) || !mask.has_contiguous_rows()) {
    return refuse("mask", mask, "be F16 or F32 with contiguous rows");
  }
  if (mask.extent[0] != scores[0] || mask.extent[1] < scores[1] || !repeats_to(mask, scores, 2)) {
    return refuse("mask", mask, "cover every key and query, and repeat over heads and batches");
  }
  return {};
}

inline kernels::Slopes slopes_of(const ScoreBias& bias, int64_t heads) {
  const uint32_t plain_heads = std::bit_floor(static_cast<uint32_t>(heads));
  return {-std::max(bias.max_bias, 0.F) / static_cast<float>(plain_heads), plain_heads};
}

}  // namespace oldflame::ops
