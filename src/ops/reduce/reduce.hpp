// Reductions over any axes, and scans along one. Strides may be anything, and results are the same
// from run to run. F32, F16 and BF16 are computed in FP32, and integers in 64 bits.
#pragma once

#include "ops/core/operation.hpp"

namespace oldflame::ops {

// Unless a line says otherwise, input and output are both F32, F16 or BF16, or both F64, or both of
// integer types or Bool.
enum class Reduction {
  kSum,
  kSumOfNumbers,  // skips NaN
  kMean,          // of integers, rounded towards zero
  kProduct,
  // The output has the input's type. NaN beats every number. There must be an element.
  kMax,
  kMin,
  // From any type to an integer type or Bool.
  kAll,
  kAny,
  kCountNonzero,
  // The sum of |x|^power. Integers take the powers 1 and 2.
  kPowerSum,
  // The rest are for real types.
  kNorm,  // the root of kPowerSum. With an infinite power, as kMax or kMin of |x|
  kVariance,
  kDeviation,
  kLogSumExp,
};

// Reduces the axes along which the outputs have one element. At least one output is present.
// With about 2^31 elements to a result it allocates, and so may throw runtime::OutOfMemory.
struct Reduce {
  Reduction kind;
  std::optional<Tensor> out;
  Tensor in;
  // For kMax and kMin, I64 or I32: the winner's place, counted through the reduced axes.
  std::optional<Tensor> indices = {};
  bool last_of_ties = false;
  double power = 2;
  // For kVariance and kDeviation: the mean, of the output's type, and what to take from the count.
  std::optional<Tensor> mean = {};
  double correction = 0;
};

Refusal refusal(const Reduce& op);
void run(Context& context, const Reduce& op);

// Each element becomes the reduction of those up to it along the axis. The kinds are kSum,
// kProduct, kCountNonzero, kLogSumExp, and kMax and kMin, which give the last of ties and may not
// be exclusive, reversed or in place.
struct Scan {
  Reduction kind;
  Tensor out;
  Tensor in;
  int axis = 0;
  bool exclusive = false;  // leaves out the element itself
  bool reverse = false;
  std::optional<Tensor> indices = {};
};

Refusal refusal(const Scan& op);
void run(Context& context, const Scan& op);

}  // namespace oldflame::ops
