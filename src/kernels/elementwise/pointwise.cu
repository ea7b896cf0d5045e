// The elementwise engine in FP32 and in integers.
#include "each_element.cuh"
#include "vectors.cuh"

namespace oldflame::kernels {

KERNEL(kElementThreads, 4) pointwise_floats(PointwiseParams p, uint32_t first_block) {
  for_each_element<float, real_function<float>>(p, first_block);
}

KERNEL(kElementThreads, 4) pointwise_integers(PointwiseParams p, uint32_t first_block) {
  for_each_element<int64_t, integer_function>(p, first_block);
}

// For tensors whose rows are whole, aligned vectors of four, or one element that repeats.
KERNEL(kElementThreads, 6) pointwise_vectors(PointwiseParams p, uint32_t first_block) {
  const uint32_t i = grid_thread_index(first_block);
  if (i >= p.count) return;
  Word4 bits[kMaxVectorArguments];
  UNROLL for (int k = 0; k < kMaxVectorArguments; ++k) {
    bits[k] = static_cast<uint32_t>(p.numbers[k]);
    if (p.sources[k] != PointwiseParams::kNumber) bits[k] = load_bytes(p.in[k].at(i), p.sources[k]);
  }
  const Address out = p.out.at(i);
  Float4 x[kMaxVectorArguments];
  UNROLL for (int k = 0; k < kMaxVectorArguments; ++k) {
    x[k] = widen_vector(p.in[k].type, bits[k]);
    if (p.splats[k]) x[k] = x[k].x;
  }
  const float d = number_from<float>(p.numbers[3]);
  store_vector(p.out.type, out, on_vectors<false>(p.function, x[0], x[1], x[2], d));
}

}  // namespace oldflame::kernels
