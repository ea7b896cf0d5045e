// RMS norm, layer norm and L2 norm for inference, with an optional weight and bias. A block takes a
// row.
#include "rms_norm.hpp"

#include "../common/block_reduce.cuh"

namespace oldflame::kernels {

DEVICE float total(float x) { return x; }
DEVICE float total(Float4 x) { return x.x + x.y + x.z + x.w; }

// T is float, or Float4 for rows of whole, aligned vectors.
template <typename T>
DEVICE void normalise(const NormParams& p, uint32_t row) {
  const uint32_t items = p.length / (sizeof(T) / 4);
  const auto length = static_cast<float>(p.length);
  const auto item = [](Address first, uint32_t i) { return load<T>(first + sizeof(T) * i); };
  const Address in = p.in.at(row);

  // The mean comes off before squaring: a single pass would cancel badly when the mean is large.
  float mean = 0;
  if (p.centre) {
    NO_UNROLL for (uint32_t i = thread_index(); i < items; i += block_threads()) {
      mean += total(item(in, i));
    }
    mean = reduce_block<Sum>(mean) / length;
  }
  float squares = 0;
  NO_UNROLL for (uint32_t i = thread_index(); i < items; i += block_threads()) {
    const T x = item(in, i) - mean;
    squares += total(x * x);
  }
  squares = reduce_block<Sum>(squares);
  const float root = sqrt(p.unit_length ? squares : squares / length + p.epsilon);
  const float scale = reciprocal(p.unit_length ? max(root, p.epsilon) : root);

  const Address out = p.out.at(row);
  const Address weight = p.weight.at(row);
  const Address bias = p.bias.at(row);
  NO_UNROLL for (uint32_t i = thread_index(); i < items; i += block_threads()) {
    T value = (item(in, i) - mean) * scale;
    if (p.weight.data != 0) value *= item(weight, i);
    if (p.bias.data != 0) value += item(bias, i);
    store(out + sizeof(T) * i, value);
  }
}

KERNEL(kMaxRowThreads, 1) norm_elements(NormParams p, uint32_t first_block) {
  normalise<float>(p, block_index(first_block));
}
KERNEL(kMaxRowThreads, 1) norm_vectors(NormParams p, uint32_t first_block) {
  normalise<Float4>(p, block_index(first_block));
}

}  // namespace oldflame::kernels
