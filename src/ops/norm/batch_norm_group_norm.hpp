// Batch norm, group norm and instance norm, and their backward pass. All tensors of an operator are
// F64, or each is any of F32, F16 and BF16. Parameters and statistics are contiguous, of any shape.
#pragma once

#include <optional>

#include "ops/core/operation.hpp"

namespace oldflame::ops {

// Which elements of [places, channels, batches] share a mean and a variance.
struct Statistics {
  // 0 for batch norm, where those of a channel do. Otherwise those of each of so many groups of
  // channels in each batch: group norm, or with a group for each channel, instance norm.
  int64_t groups = 0;
  // Batch norm in evaluation: the running statistics are used, and nothing is measured.
  bool frozen = false;
  double epsilon = 0;
};

// Normalises [places, channels, batches], then applies a weight and a bias for each channel. `out`
// has the strides of `in`, in elements; they are fastest when places or channels are adjacent.
struct ChannelNorm {
  std::optional<Tensor> out;  // absent to measure only
  Tensor in;
  std::optional<Tensor> weight, bias;
  Statistics statistics;
  // Outputs unless frozen: [channels] or [groups, batches].
  std::optional<Tensor> mean, inverse_deviation;
  // Batch norm only. Unless frozen, each moves by `momentum` of the way to the batch's figure.
  std::optional<Tensor> running_mean, running_variance;
  double momentum = 0;
  bool unbiased = true;  // whether that figure for the variance divides by one less than the count
};

Refusal refusal(const ChannelNorm& op);
void run(Context& context, const ChannelNorm& op);

// The three large tensors have the same strides.
struct ChannelNormBackward {
  std::optional<Tensor> in_gradient, weight_gradient, bias_gradient;
  Tensor out_gradient;
  Tensor in;
  std::optional<Tensor> weight;
  Statistics statistics;
  Tensor mean;
  Tensor spread;  // the inverse standard deviation, or if frozen the running variance
};

Refusal refusal(const ChannelNormBackward& op);
void run(Context& context, const ChannelNormBackward& op);

}  // namespace oldflame::ops
