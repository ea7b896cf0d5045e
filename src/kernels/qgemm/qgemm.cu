// Quantised GEMM (qgemm): weights of one type times many columns, for prompts. A block takes 128
// rows by a tile of columns and walks the depth 32 at a time. Each thread dequantises one row's
// weights into shared memory, so no dequantised copy of the matrix ever exists.
#include "dp4a_engine.cuh"
#include "float_tile.cuh"
#include "fp64_engine.cuh"
#include "half2_tile.cuh"
#include "qgemm_epilogue.cuh"
#include "tensor_core_tile.cuh"

namespace oldflame::kernels {

constexpr DType kType = DType::WEIGHT_TYPE;
constexpr Arithmetic kArithmetic = qgemm_arithmetic(kTarget, kType);
constexpr int kWideColumns = tile_columns(kTarget, kArithmetic);
constexpr int kAhead = kType == DType::kQ3_K ? 1 : 2;  // which would spill

template <DType kOf, int kWidth>
using EngineOf = Either<kArithmetic == Arithmetic::kFloat, FloatTile<WeightsOf<kOf>, kWidth>,
                        Either<kArithmetic == Arithmetic::kHalf2, Half2Tile<WeightsOf<kOf>, kWidth>,
                               Either<kArithmetic == Arithmetic::kDp4a, Dp4aTile<kOf, kWidth>,
                                      TensorCoreTile<WeightsOf<kOf>, kWidth, kAhead>>>>;

template <typename Engine>
DEVICE void sum_share(Engine& engine, const QGemmParams& p, const TileShare& share,
                      uint32_t* shared, float* row_factors) {
  const TiledProduct& product = p.products[share.product];
  const uint32_t row = min(share.row_tile * kTileRows + thread_index(), product.rows - 1);
  float row_scale = 1;
  if (row_factors != nullptr) {
    const uint32_t index = share.weights_batch * product.rows + row;
    row_scale = scale_of_row(product.row_ranges, index, kArithmetic, kType);
    row_factors[thread_index()] = inverse_of_scale(row_scale);
  }
  const uint32_t tile = share.batch * p.column_tiles.value + share.column_tile;
  Pipeline<Engine> pipeline({product, p.depth, row, share.weights_batch, share.first_step,
                             tile * TileShare::all_steps(p) + share.first_step},
                            row_scale, share.steps, shared);
  engine.run(pipeline);
}

// `Guest` is the engine for products of kGuestType, which leaves its results as `Engine` does.
template <typename Engine, typename Guest = Engine>
DEVICE void multiply_tile(const QGemmParams& p, uint32_t first_block) {
  constexpr uint32_t kWords = max(Pipeline<Engine>::kSharedWords, Pipeline<Guest>::kSharedWords);
  static_assert(kWords >= Results<Engine>::kSpareWords);
  static SHARED uint32_t shared[kWords];
  static SHARED float factors[kTileRows];
  float* const row_factors = scales_rows(kArithmetic, kType) ? factors : nullptr;

  const TileShare share(p, block_index(first_block));
  if (share.is_idle) return;
  const auto sum_with = [&]<typename Chosen>() INLINED {
    Chosen engine;
    sum_share(engine, p, share, shared, row_factors);
    return Results<Engine>(engine);
  };
  const bool is_guest = !__is_same(Engine, Guest) && p.products[share.product].is_guest;
  Results<Engine> results =
      is_guest ? sum_with.template operator()<Guest>() : sum_with.template operator()<Engine>();

  // Found again, so that the main loop need not keep it in registers.
  const TileShare again(p, opaque(block_index(first_block)));
  if (again.is_cut() && !results.gather(p.split, again)) return;
  if constexpr (takes_scale(kType)) results.apply_scale(p, again);
  results.write(p, again, row_factors, shared);
}

#define QGEMM(name, width, ...)                                      \
  KERNEL(kQGemmThreads, resident_tiles(kTarget, kArithmetic, width)) \
  name(QGemmParams p, uint32_t first_block) { multiply_tile<__VA_ARGS__>(p, first_block); }

QGEMM(qgemm, kWideColumns, EngineOf<kType, kWideColumns>)
#if __CUDA_ARCH__ > 300
QGEMM(qgemm_narrow, kNarrowColumns, EngineOf<kType, kNarrowColumns>)
#endif
#if defined(TAKES_GUESTS) && __CUDA_ARCH__ > 300
QGEMM(qgemm_mixed, kWideColumns, EngineOf<kType, kWideColumns>, EngineOf<kGuestType, kWideColumns>)
#endif

#if defined(IS_QUANTISED) && __CUDA_ARCH__ == 350
#define QGEMM_FP64(name, width, ...)                                            \
  KERNEL(kQGemmThreads, resident_tiles(kTarget, fp64_arithmetic(kType), width)) \
  name(QGemmParams p, uint32_t first_block) { multiply_tile<__VA_ARGS__>(p, first_block); }

QGEMM_FP64(qgemm_fp64, kWideColumns, Fp64Tile<kType, kWideColumns>)
QGEMM_FP64(qgemm_narrow_fp64, kNarrowColumns, Fp64Tile<kType, kNarrowColumns>)
#ifdef TAKES_GUESTS
QGEMM_FP64(qgemm_mixed_fp64, kWideColumns, Fp64Tile<kType, kWideColumns>,
           Fp64Tile<kGuestType, kWideColumns>)
#endif
#endif

}  // namespace oldflame::kernels
