// Sums and orders of rows, of F32, F16 and BF16 tensors with any strides.
#pragma once

#include "ops/operation.hpp"

namespace oldflame::ops {

// Sums in FP32 over the leading axes along which the output has one element.
struct Sum {
  Tensor out;
  Tensor in;
  bool mean = false;
};

Refusal refusal(const Sum& op);
void run(Context& context, const Sum& op);

// Each element becomes the sum of its row up to and including itself.
struct RunningSum {
  Tensor out;
  Tensor in;
};

Refusal refusal(const RunningSum& op);
void run(Context& context, const RunningSum& op);

// The work grows with the square of a row's length.
inline constexpr int64_t kLongestSortedRow = 8192;

// The I32 indices that sort each row. Equal elements keep their order, and NaN comes last. An
// output with shorter rows gets only the first indices. It may not overlap the input.
struct SortIndices {
  Tensor out;
  Tensor in;
  bool descending = false;
};

Refusal refusal(const SortIndices& op);
void run(Context& context, const SortIndices& op);

}  // namespace oldflame::ops
