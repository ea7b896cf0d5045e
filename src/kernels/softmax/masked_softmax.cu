// Online softmax of attention scores, with a scale, a mask, ALiBi and sinks. A block takes a row,
// and reads it twice.
#include "../common/block_reduce.cuh"
#include "../common/elements.cuh"
#include "../common/math.cuh"
#include "alibi.cuh"
#include "masked_softmax.hpp"

namespace oldflame::kernels {

KERNEL(kMaxRowThreads, 1) masked_softmax(MaskedSoftmaxParams p, uint32_t first_block) {
  const uint32_t row = block_index(first_block);
  const uint32_t head = p.heads.remainder(p.queries.quotient(row));
  const float slope = slope_of(p.slopes, head);
  const Address in = p.in.at(row);
  const Address mask = p.mask.at(row);
  const auto score = [&](uint64_t i) {
    const float scaled = load<float>(in + 4 * i) * p.scale;
    if (p.mask.data == 0) return scaled;
    return fma(slope, load_element(p.mask.type, mask + i * float_bytes(p.mask.type)), scaled);
  };

  float greatest = kLowestScore;
  float total = 0;
  const auto include = [&](float value) {
    const float next = max(greatest, value);
    total = fma(total, exp(greatest - next), exp(value - next));
    greatest = next;
  };
  if (p.sinks != 0 && thread_index() == 0) include(load<float>(p.sinks + 4ULL * head));
  for (uint32_t i = thread_index(); i < p.length; i += block_threads()) include(score(i));

  const float row_greatest = reduce_block<Max>(greatest);
  total = reduce_block<Sum>(total * exp(greatest - row_greatest));
  const float inverse = total != 0 ? reciprocal(total) : 0;

  const Address out = p.out.at(row);
  for (uint32_t i = thread_index(); i < p.length; i += block_threads()) {
    store(out + 4ULL * i, exp(score(i) - row_greatest) * inverse);
  }
}

}  // namespace oldflame::kernels
