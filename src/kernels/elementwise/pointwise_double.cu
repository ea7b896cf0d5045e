// The elementwise engine in FP64.
#include "each_element.cuh"

namespace oldflame::kernels {

KERNEL(kElementThreads, 4) pointwise_doubles(PointwiseParams p, uint32_t first_block) {
  for_each_element<double, real_function<double>>(p, first_block);
}

}  // namespace oldflame::kernels
