// One fused step of SGD, Adam or AdamW for a list of tensors.
#include "functions.cuh"
#include "fused_adam_sgd.hpp"
#include "multi_tensor_apply.cuh"

namespace oldflame::kernels {

KERNEL(kElementThreads, 4) fused_adam_sgd(OptimiserParams p, uint32_t first_block) {
  enum { kWeights, kGradient, kMomentum, kSquare, kLargestSquare };
  if (p.skip != 0 && load<float>(p.skip) == 1) return;
  const uint32_t block = block_index(first_block);
  const uint32_t index = entry_of_block(p.list, block);
  const ListEntry& entry = p.list.entries[index];
  const float rate = p.rate_on_card != 0 ? load<float>(p.rate_on_card) : p.rate;
  const float unscale = p.gradient_scale != 0 ? 1 / load<float>(p.gradient_scale) : 1;
  // Adam's corrections for starting from 0. FP32 holds them well only as exponentials.
  float step_size = rate, root_scale = 1;
  if (p.method != Optimiser::kSgd) {
    const float steps = load<float>(entry.extra);
    step_size /= -precise::expm1(steps * p.log_momentum);
    root_scale = precise::rsqrt(-precise::expm1(steps * p.log_second_beta));
  }

  for_each_quad(p.list, index, block, [&](Quad quad) INLINED {
    Word4 bits[kLargestSquare] = {};
    UNROLL for (int k = 0; k < kLargestSquare; ++k) {
      if (entry.tensors[k] != 0) bits[k] = quad.load_from(p.list.type, entry.tensors[k]);
    }
    Float4 x[kLargestSquare];
    UNROLL for (int k = 0; k < kLargestSquare; ++k)
      x[k] = widen_floats(p.list.type, bits[k]);
    const auto keep = [&](int k, Float4 values)
                          INLINED { quad.store_to(p.list.type, entry.tensors[k], values); };
    x[kGradient] *= unscale;
    if (p.gradient_scale != 0) keep(kGradient, x[kGradient]);
    Float4 change = p.maximise ? -x[kGradient] : x[kGradient];
    if (p.method == Optimiser::kAdamW) {
      x[kWeights] -= rate * p.weight_decay * x[kWeights];
    } else if (p.weight_decay != 0) {
      change += p.weight_decay * x[kWeights];
    }
    x[kMomentum] = p.first_step ? change : p.momentum * x[kMomentum] + p.gradient_share * change;
    if (entry.tensors[kMomentum] != 0) keep(kMomentum, x[kMomentum]);
    if (p.method != Optimiser::kSgd) {
      Float4 square = p.second_beta * x[kSquare] + p.square_share * change * change;
      keep(kSquare, square);
      if (const Address largest = entry.tensors[kLargestSquare]) {
        const Float4 before = widen_floats(p.list.type, quad.load_from(p.list.type, largest));
        UNROLL for (int i = 0; i < 4; ++i)
          square[i] = larger<float>(before[i], square[i]);
        keep(kLargestSquare, square);
      }
      UNROLL for (int i = 0; i < 4; ++i) {
        change[i] = x[kMomentum][i] / fma(sqrt(square[i]), root_scale, p.epsilon);
      }
    } else if (entry.tensors[kMomentum] != 0) {
      change = p.nesterov ? change + p.momentum * x[kMomentum] : x[kMomentum];
    }
    keep(kWeights, x[kWeights] - step_size * change);
  });
}

}  // namespace oldflame::kernels
