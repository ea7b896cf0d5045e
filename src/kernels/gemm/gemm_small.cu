// GEMM with small tiles, for floats, doubles and integers. These kernels take any implicit GEMM.
#include "mainloop.cuh"

namespace oldflame::kernels {

template <TileShape kShape, typename Format>
using AnyTile = Tile<kShape, Format, true>;

KERNEL(kSmallTile.threads, 8) gemm_floats(ImplicitGemmParams p, uint32_t first_block) {
  AnyTile<kSmallTile, AnyFloats>::run(p, first_block);
}

KERNEL(double_tile(kTarget).threads, 3) gemm_doubles(ImplicitGemmParams p, uint32_t first_block) {
  AnyTile<double_tile(kTarget), Doubles>::run(p, first_block);
}

KERNEL(kSmallTile.threads, 4) gemm_integers(ImplicitGemmParams p, uint32_t first_block) {
  AnyTile<kSmallTile, Integers>::run(p, first_block);
}

}  // namespace oldflame::kernels
