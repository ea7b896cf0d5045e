// RMS norm and layer norm, with an optional weight and bias. A block takes a row.
#include "common/reduce.cuh"
#include "params/pointwise.hpp"

namespace oldflame::kernels {

KERNEL(kMaxRowThreads, 1) norm(NormParams p, uint32_t first_block) {
  const uint32_t row = block_index(first_block);
  const Address in = p.in.at(row);
  const auto length = static_cast<float>(p.length);
  const auto element = [](Address first, uint32_t i) { return load<float>(first + 4ULL * i); };

  // The mean comes off before squaring: a single pass would cancel badly when the mean is large.
  float mean = 0;
  if (p.centre) {
    for (uint32_t i = thread_index(); i < p.length; i += block_threads()) mean += element(in, i);
    mean = reduce_block<Sum>(mean) / length;
  }
  float squares = 0;
  for (uint32_t i = thread_index(); i < p.length; i += block_threads()) {
    const float x = element(in, i) - mean;
    squares = fma(x, x, squares);
  }
  const float scale = reciprocal(sqrt(reduce_block<Sum>(squares) / length + p.epsilon));

  const Address out = p.out.at(row);
  const Address weight = p.weight.at(row);
  const Address bias = p.bias.at(row);
  for (uint32_t i = thread_index(); i < p.length; i += block_threads()) {
    float value = (element(in, i) - mean) * scale;
    if (p.weight.data != 0) value *= element(weight, i);
    if (p.bias.data != 0) value += element(bias, i);
    store(out + 4ULL * i, value);
  }
}

}  // namespace oldflame::kernels
