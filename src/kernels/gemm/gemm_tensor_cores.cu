// GEMM and implicit GEMM convolution of F16 on tensor cores. Older cards have no kernel here.
#if __CUDA_ARCH__ >= 700
#include "mainloop.cuh"
#include "tensor_core_engine.cuh"

namespace oldflame::kernels {

template <bool kImplicit>
using HalfTile = Tile<kTensorCoreTile, Shorts<DType::kF16>, TensorCoreEngine, kImplicit>;

KERNEL(kTensorCoreTile.threads, 2) gemm(ImplicitGemmParams p, uint32_t first_block) {
  HalfTile<false>::run(p, first_block);
}

KERNEL(kTensorCoreTile.threads, 2) implicit_gemm(ImplicitGemmParams p, uint32_t first_block) {
  HalfTile<true>::run(p, first_block);
}

}  // namespace oldflame::kernels
#endif
