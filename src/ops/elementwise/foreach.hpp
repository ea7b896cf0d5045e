// The foreach operators and fused optimisers, on lists of contiguous tensors. They take one launch
// for 64 entries. All the inputs of one have the same type: F32, F16 or BF16. The tensors of an
// entry have equally many elements.
#pragma once

#include <vector>

#include "kernels/elementwise/foreach.hpp"
#include "kernels/elementwise/fused_adam_sgd.hpp"
#include "ops/elementwise/pointwise.hpp"

namespace oldflame::ops {

using kernels::NormOrder;
using kernels::Optimiser;
using kernels::OptimiserSettings;

using Tensors = std::vector<Tensor>;

// For each entry, what Pointwise does with a function that has_foreach_kernel(). Outputs may have
// another float type than the inputs.
struct ForeachMap {
  // One number for all entries; a number for each, in one argument at most; a tensor for each, in
  // the first three; or, as the second, a single F32 on the card.
  using Argument = std::variant<float, std::vector<float>, Tensors, Tensor>;

  Function function = Function::kCopy;
  Tensors out;
  std::array<Argument, kernels::kMaxTensorArguments> in = {};
  // A single F32, which becomes 1 if an element of the first argument is not finite.
  std::optional<Tensor> non_finite = {};
};

Refusal refusal(const ForeachMap& op);
void run(Context& context, const ForeachMap& op);

// Element i of `out`, a contiguous tensor of a float type, becomes the norm of in[i]. The order of
// summation is fixed.
struct ForeachNorm {
  Tensor out;
  Tensors in;
  NormOrder norm = NormOrder::kL2;
};

Refusal refusal(const ForeachNorm& op);
void run(Context& context, const ForeachNorm& op);

// One step of SGD or Adam, in place. Lists that the method does not use are empty.
struct OptimiserStep {
  OptimiserSettings settings;
  Tensors weights = {};
  Tensors gradients = {};
  Tensors momenta = {};
  Tensors squares = {};
  Tensors largest_squares = {};  // for AMSGrad
  Tensors steps = {};            // single F32 values, with this step counted
};

Refusal refusal(const OptimiserStep& op);
void run(Context& context, const OptimiserStep& op);

}  // namespace oldflame::ops
