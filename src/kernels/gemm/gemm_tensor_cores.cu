// GEMM and implicit GEMM convolution of F16 on tensor cores. Older cards have no kernel here.
#if __CUDA_ARCH__ >= 700
#include "half_mainloop.cuh"

namespace oldflame::kernels {

HALF_KERNELS(, PlainHalves)

}  // namespace oldflame::kernels
#endif
