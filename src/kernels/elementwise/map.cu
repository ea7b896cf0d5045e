// Unary, binary and gated (SwiGLU, GeGLU) functions, on inputs that may repeat in blocks.
#include "../common/elements.cuh"
#include "../common/math.cuh"
#include "map.hpp"

namespace oldflame::kernels {

DEVICE float apply_unary(const MapParams& p, float x) {
  switch (p.unary) {
    case Unary::kIdentity: return x;
    case Unary::kAffine: return fma(x, p.alpha, p.beta);
    case Unary::kClamp: return max(min(x, p.beta), p.alpha);
    case Unary::kNeg: return -x;
    case Unary::kAbs: return abs(x);
    case Unary::kSquare: return x * x;
    case Unary::kSqrt: return sqrt(x);
    case Unary::kExp: return exp(x);
    case Unary::kTanh: return tanh(x);
    case Unary::kSigmoid: return sigmoid(x);
    case Unary::kRelu: return max(x, 0.F);
    case Unary::kSilu: return x * sigmoid(x);
    case Unary::kGelu: return x * sigmoid(1.59576912F * x * fma(0.044715F * x, x, 1));
    case Unary::kGeluErf: return x * normal_cdf(x);
    case Unary::kGeluQuick: return x * sigmoid(1.702F * x);
    case Unary::kCappedSwish: return min(x, p.beta) * sigmoid(p.alpha * min(x, p.beta));
    case Unary::kSoftplus: return softplus(x);
    case Unary::kLog: return log(x);
    case Unary::kSin: return sine(wrap_angle(x));
    case Unary::kCos: return cosine(wrap_angle(x));
  }
  return x;
}

DEVICE float clamp(float x, float limit) { return max(min(x, limit), -limit); }
DEVICE Float4 clamp(Float4 v, float limit) {
  return {clamp(v.x, limit), clamp(v.y, limit), clamp(v.z, limit), clamp(v.w, limit)};
}

// T is float or Float4.
template <typename T>
DEVICE T apply_binary(const MapParams& p, T a, T b) {
  if (p.binary == Binary::kAdd) return a + b;
  if (p.binary == Binary::kMul) return a * b;
  if (p.binary == Binary::kMulCapped) return a * (1 + clamp(b, p.beta));
  return p.binary == Binary::kSub ? a - b : a / b;
}

KERNEL(kPointwiseThreads, 4) map_elements(MapParams p, uint32_t first_block) {
  const uint32_t i = grid_thread_index(first_block);
  if (i >= p.count) return;
  const float a = load_element(p.a.type, p.a.at(i));
  const float b = p.binary != Binary::kNone ? load_element(p.b.type, p.b.at(i)) : 0;
  float value = apply_unary(p, a);
  if (p.binary != Binary::kNone) value = apply_binary(p, value, b);
  store_element(p.out.type, p.out.at(i), value);
}

// For F32 tensors whose rows are whole, aligned vectors of four.
KERNEL(kPointwiseThreads, 4) map_vectors(MapParams p, uint32_t first_block) {
  const uint32_t i = grid_thread_index(first_block);
  if (i >= p.count) return;
  Float4 value = load<Float4>(p.a.at(i));
  const Float4 b = p.binary != Binary::kNone ? load<Float4>(p.b.at(i)) : Float4{};
  if (p.unary != Unary::kIdentity) {
    UNROLL for (int e = 0; e < 4; ++e)
      value[e] = apply_unary(p, value[e]);
  }
  if (p.binary != Binary::kNone) value = apply_binary(p, value, b);
  store(p.out.at(i), value);
}

}  // namespace oldflame::kernels
