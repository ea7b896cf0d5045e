// GEMM and implicit GEMM convolution with FP16 arithmetic, on operands that are scaled into its
// range: half2 on the P100, and tensor cores for BF16. Other cards have no kernel here.
#if __CUDA_ARCH__ == 600 || __CUDA_ARCH__ >= 700
#include "mainloop.cuh"
#include "ranges.cuh"
#if __CUDA_ARCH__ == 600
#include "half2_engine.cuh"
#else
#include "tensor_core_engine.cuh"
#endif

namespace oldflame::kernels {

constexpr TileShape kTile = scaled_tile(kTarget);

#if __CUDA_ARCH__ == 600
// A step's 16 products sum to at most 2^14, and a typical one is at least 2^-12.
using ScaledRanges = Ranges<5, 10, Spread::kAverage>;
template <DType kType, bool kImplicit>
using ScaledTile = Tile<kTile, Scaled<kType>, Half2Engine, kImplicit>;

KERNEL(kTile.threads, 2) gemm_f16(ImplicitGemmParams p, uint32_t first_block) {
  ScaledTile<DType::kF16, false>::run(p, first_block);
}

KERNEL(kTile.threads, 2) implicit_gemm_f16(ImplicitGemmParams p, uint32_t first_block) {
  ScaledTile<DType::kF16, true>::run(p, first_block);
}
#else
// The least value becomes 2^-17 or more, where FP16 still holds all eight bits of a BF16.
using ScaledRanges = Ranges<15, 31, Spread::kWorst>;
template <DType kType, bool kImplicit>
using ScaledTile = Tile<kTile, Scaled<kType>, TensorCoreEngine, kImplicit>;
#endif

KERNEL(kRangeTile.threads, 5) ranges(ImplicitGemmParams p, uint32_t first_block) {
  ScaledRanges::find(p, first_block);
}

KERNEL(kTile.threads, 2) gemm_bf16(ImplicitGemmParams p, uint32_t first_block) {
  ScaledTile<DType::kBF16, false>::run(p, first_block);
}

KERNEL(kTile.threads, 2) implicit_gemm_bf16(ImplicitGemmParams p, uint32_t first_block) {
  ScaledTile<DType::kBF16, true>::run(p, first_block);
}

}  // namespace oldflame::kernels
#endif
