// The elementwise engine for tensors that are all F32, with rows of whole, aligned vectors of four.
// This is the commonest case, and it spends no instructions on choosing among types.
#include "functions.cuh"

namespace oldflame::kernels {

KERNEL(kElementThreads, 6) pointwise_f32_vectors(PointwiseParams p, uint32_t first_block) {
  const uint32_t i = grid_thread_index(first_block);
  if (i >= p.count) return;
  Float4 x[kMaxVectorArguments];
  UNROLL for (int k = 0; k < kMaxVectorArguments; ++k) {
    x[k] = as_float(static_cast<uint32_t>(p.numbers[k]));
    if (p.sources[k] != PointwiseParams::kNumber) x[k] = load<Float4>(p.in[k].at(i));
  }
  const Address out = p.out.at(i);
  const float d = as_float(static_cast<uint32_t>(p.numbers[3]));
  store(out, on_vectors<false>(p.function, x[0], x[1], x[2], d));
}

}  // namespace oldflame::kernels
