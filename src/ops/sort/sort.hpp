// Sort, argsort and top-k, for every plain type and any strides. NaN is above every number, and the
// two zeros are equal.
#pragma once

#include "ops/core/operation.hpp"

namespace oldflame::ops {

// Rows up to this long, of elements of up to 4 bytes, are sorted without allocating.
inline constexpr int64_t kLongestSortInScratch = 1 << 20;

// Sorts along an axis of any length; equal elements keep their order. Outputs that are shorter
// along the axis get the first results, which is top-k. At least one is present, and neither may
// overlap the input. May throw runtime::OutOfMemory if scratch memory does not hold the work on
// one row. Rows of up to 2,048 elements take one launch.
struct Sort {
  std::optional<Tensor> values = {};
  std::optional<Tensor> indices = {};  // I64 or I32
  Tensor in;
  int axis = 0;
  bool descending = false;
  bool nan_last = false;  // even when descending
};

Refusal refusal(const Sort& op);
void run(Context& context, const Sort& op);

// Runs a sort that needs no cutting, without touching the first bytes of scratch memory.
void sort_beside(Context& context, const Sort& op, size_t scratch_taken);

}  // namespace oldflame::ops
