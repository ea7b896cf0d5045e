// GEMM and implicit GEMM convolution of one float type, with FP32 arithmetic.
#include "mainloop.cuh"

namespace oldflame::kernels {

constexpr DType kType = DType::ELEMENT_TYPE;
using Format = Either<kType == DType::kF32, Singles, Shorts<kType>>;

template <TileShape kShape, bool kImplicit>
using FloatTile = Tile<kShape, Format, kImplicit>;

constexpr TileShape kMedium = medium_tile(kTarget);

KERNEL(kMedium.threads, 3) gemm_medium(ImplicitGemmParams p, uint32_t first_block) {
  FloatTile<kMedium, false>::run(p, first_block);
}

KERNEL(kMedium.threads, 3) implicit_gemm_medium(ImplicitGemmParams p, uint32_t first_block) {
  FloatTile<kMedium, true>::run(p, first_block);
}

#if __CUDA_ARCH__ > 300
KERNEL(kLargeTile.threads, 2) gemm_large(ImplicitGemmParams p, uint32_t first_block) {
  FloatTile<kLargeTile, false>::run(p, first_block);
}

KERNEL(kLargeTile.threads, 2) implicit_gemm_large(ImplicitGemmParams p, uint32_t first_block) {
  FloatTile<kLargeTile, true>::run(p, first_block);
}
#endif

}  // namespace oldflame::kernels
