// Merges the splits of a long context. A thread takes one element of the output.
#include "rows.cuh"

namespace oldflame::kernels {

KERNEL(kPointwiseThreads, 4) combine(AttentionParams p, uint32_t first_block) {
  uint32_t index = grid_thread_index(first_block);
  if (index >= p.outputs) return;
  const uint32_t element = p.value_size.take(index);
  const uint32_t row = p.rows.take(index);
  const Problem problem(p, index);

  float greatest = kLowestScore;
  float total = 0;
  float sum = 0;
  for (uint32_t split = 0; split < p.splits.value; ++split) {
    const Address partial = problem.partial(p, row, split);
    const float its_greatest = load<float>(partial + 4 * p.value_size.value);
    const float next = max(greatest, its_greatest);
    const float fade = exp(greatest - next);
    const float weight = exp(its_greatest - next);
    total = fma(total, fade, weight * load<float>(partial + 4 * p.value_size.value + 4));
    sum = fma(sum, fade, weight * load<float>(partial + 4 * element));
    greatest = next;
  }
  store(problem.row_of(p, p.out, row) + 4 * element,
        sum * normaliser(p, problem.head(p, row), greatest, total));
}

}  // namespace oldflame::kernels
