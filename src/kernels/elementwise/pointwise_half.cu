// The elementwise engine for tensors that are all F16 or all BF16, with rows of whole, aligned
// vectors of eight, or one element that repeats. A thread moves as many bytes as one does for F32.
#include "../common/elements.cuh"
#include "functions.cuh"

namespace oldflame::kernels {

using Float8 = float __attribute__((ext_vector_type(8)));

template <DType kType>
DEVICE Float8 widen_eight(Word4 bits) {
  Float8 values;
  UNROLL for (int i = 0; i < 8; ++i)
    values[i] = vector_element<kType>(bits, i);
  return values;
}

KERNEL(kElementThreads, 4) pointwise_halves(PointwiseParams p, uint32_t first_block) {
  const uint32_t i = grid_thread_index(first_block);
  if (i >= p.count) return;
  const bool bfloat = p.out.type == DType::kBF16;
  Word4 bits[kMaxVectorArguments] = {};
  UNROLL for (int k = 0; k < kMaxVectorArguments; ++k) {
    if (p.sources[k] == PointwiseParams::kNumber) continue;
    const Address address = p.in[k].at(i);
    if (p.splats[k]) {
      bits[k].x = load<uint16_t>(address);
    } else {
      bits[k] = load<Word4>(address);
    }
  }
  const Address out = p.out.at(i);
  Float8 x[kMaxVectorArguments];
  UNROLL for (int k = 0; k < kMaxVectorArguments; ++k) {
    if (p.sources[k] == PointwiseParams::kNumber) {
      x[k] = as_float(static_cast<uint32_t>(p.numbers[k]));
    } else if (p.splats[k]) {
      x[k] = bfloat ? widen_bfloat(bits[k].x, 0) : widen_half(bits[k].x, 0);
    } else if (bfloat) {
      x[k] = widen_eight<DType::kBF16>(bits[k]);
    } else {
      x[k] = widen_eight<DType::kF16>(bits[k]);
    }
  }
  const float d = as_float(static_cast<uint32_t>(p.numbers[3]));
  Float8 y = x[0];
  with_function<Function::kCopy, kLastVectorFunction>(
      p.function, [&]<Function kFunction>() INLINED {
        UNROLL for (int e = 0; e < 8; ++e)
          y[e] = vector_function<float>(kFunction, {x[0][e], x[1][e], x[2][e], d, 0});
      });
  Word4 pairs;
  if (bfloat) {
    UNROLL for (int e = 0; e < 4; ++e)
      pairs[e] = narrow_to_bfloat(y[2 * e]) | uint32_t{narrow_to_bfloat(y[2 * e + 1])} << 16;
  } else {
    UNROLL for (int e = 0; e < 4; ++e)
      pairs[e] = make_half2(y[2 * e], y[2 * e + 1]);
  }
  store(out, pairs);
}

}  // namespace oldflame::kernels
