// Random numbers from Philox 4x32-10. They depend on the seed, the stream and each element's place
// in the output's order, and not on the card or the strides.
#pragma once

#include "kernels/random/random.hpp"
#include "ops/elementwise/pointwise.hpp"

namespace oldflame::ops {

using kernels::Distribution;

// Each operator needs a stream of its own, whatever its size.
struct RandomKey {
  uint64_t seed = 0;
  uint64_t stream = 0;
  // If given, an I64 on the card that is added to `stream`, so that a recording can move it on.
  DevicePtr stream_base = 0;
};

// Fills a tensor of any plain type, strides and size. The parameters are numbers; from kBernoulli
// on, but for kIntegers, they may be real tensors that broadcast.
struct Random {
  using Parameter = std::variant<Number, Tensor>;

  Distribution distribution = Distribution::kUniform;
  Tensor out;
  RandomKey key;
  Parameter a = {};
  Parameter b = {};
};

Refusal refusal(const Random& op);
void run(Context& context, const Random& op);

// Zeroes each element with the probability given, and scales the others so that the mean stays. The
// tensors are contiguous; `kept` is Bool, and the others have one float type.
struct Dropout {
  Tensor out;
  Tensor kept;
  Tensor in;
  RandomKey key;
  double chance = 0;
};

// An element is dropped if its word is lower.
uint32_t dropout_threshold(double chance);

Refusal refusal(const Dropout& op);
void run(Context& context, const Dropout& op);

}  // namespace oldflame::ops
