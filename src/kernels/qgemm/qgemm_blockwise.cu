// The quantised GEMM for the matrices of bitsandbytes and PyTorch, and for their transposes. It has
// the pipeline and engines of qgemm.cu, but only those that round nothing to bytes, since its
// results are trained on: FP32, and tensor cores for activations of 16 bits.
#include "../common/chunk.cuh"
#include "activation_layouts.cuh"
#include "blockwise_readers.cuh"
#include "float_tile.cuh"
#include "qgemm_epilogue.cuh"
#include "tensor_core_tile.cuh"

namespace oldflame::kernels {

DEVICE void bound_matrix(const LayOutBlockwiseParams& p, uint32_t part) {
  const BlockwiseMatrix& w = p.weights;
  const float level =
      w.layout == CodeLayout::kSignedBytes ? 128 : reduce_lanes<Max>(abs(NibbleLevels(w).own()));
  float bound = 0;
  NO_UNROLL for (uint32_t i = part * kLayOutThreads + thread_index(); i < w.scale_count;
                 i += kMatrixBounds * kLayOutThreads) {
    const Scale scale = scale_at(w, i);
    bound = max(bound, fma(abs(scale.factor), level, abs(scale.offset)));
  }
  bound = reduce_block<Max>(bound);
  if (thread_index() == 0) store(p.bounds + 4 * part, bound);
}

// As prepare_tiles.cu does, but from any float type, and in the order of the matrix's codes.
template <typename Layout>
DEVICE void lay_out(const LayOutBlockwiseParams& p, uint32_t strip) {
  constexpr Arithmetic kArithmetic = Layout::kArithmetic;
  constexpr uint32_t kColumns = strip_columns(kArithmetic);
  constexpr uint32_t kWidth = tile_columns(kTarget, kArithmetic);
  constexpr uint32_t kGroupStep = kLayOutThreads / kGroupLanes / kColumns;
  const uint32_t lane = thread_index() % kGroupLanes;
  const uint32_t column = strip * kColumns + thread_index() / kGroupLanes % kColumns;
  const uint32_t first_group = thread_index() / kGroupLanes / kColumns;
  const auto read = [&](uint32_t group) INLINED {
    Share x = {};
    UNROLL for (uint32_t i = 0; i < 8; ++i) {
      uint32_t place = 4 * (lane + i / 4 * kGroupLanes) + i % 4;
      if (p.weights.layout == CodeLayout::kInt4Tiles) place = place_in_int4_tile(place);
      place += group * kGroupSize;
      if (column < p.columns && place < p.depth)
        x.quads[i / 4][i % 4] = element_of<float>(p.in[column], place);
    }
    return x;
  };

  float scale = 1;
  if constexpr (scales_columns(kArithmetic)) {
    float own = 0;
    NO_UNROLL for (uint32_t group = first_group; group < p.groups; group += kGroupStep)
      own = max(own, greatest_of(read(group)));
    UNROLL for (uint32_t c = 0; c < kColumns; ++c) {
      const float greatest = reduce_block<Max>(column % kColumns == c ? own : 0);
      if (column % kColumns == c) scale = range_scale(greatest, column_limit_log2(kArithmetic));
    }
    if (first_group == 0 && lane == 0)
      store(p.column_factors + 4 * column, inverse_of_scale(scale));
  }
  NO_UNROLL for (uint32_t group = first_group; group < p.groups; group += kGroupStep) {
    const uint32_t image = (column / kWidth * p.groups + group) * kWidth * tile_words(kArithmetic);
    Layout::put({p.out + 4 * image, kWidth, column % kWidth, lane, true}, read(group) * scale, {});
  }
}

// A loop takes the columns, which move up through the registers.
template <typename Engine>
DEVICE void write_results(const BlockwiseGemmParams& p, const TileShare& share,
                          const Results<Engine>& results, float matrix_factor) {
  constexpr int kColumns = Engine::kColumns;
  constexpr int kRuns = Engine::kRuns;
  const uint32_t first_row = share.row_tile * kTileRows + Engine::row_of(0);
  const uint32_t run_rows = Engine::row_of(1) - Engine::row_of(0);
  const auto row_of = [&](int run, int i) INLINED { return first_row + run * run_rows + i; };
  Chunk<float, 4, kRuns> columns[kColumns], bias;
  UNROLL for (int i = 0; i < kColumns * kRuns; ++i)
    columns[i / kRuns][i % kRuns] = results.at(i / kRuns, i % kRuns);
  if (p.bias.data != 0) {
    bias.each([&](float, int run, int i)
                  INLINED { return element_of<float>(p.bias, min(row_of(run, i), p.rows - 1)); });
  }
  const auto runs =
      static_cast<int32_t>((p.rows - min(first_row, p.rows) + run_rows - 1) / run_rows);

  NO_UNROLL for (int c = 0; c < kColumns; ++c) {
    const uint32_t column = share.column_tile * Engine::kTileColumns + Engine::column_of(c);
    if (column < p.tiles.columns) {
      float factor = 1;
      if (scales_columns(Engine::kArithmetic))
        factor = fetch_float(p.tiles.column_factors + 4 * column);
      UNROLL for (int run = 0; run < kRuns; ++run)
        columns[0][run] = columns[0][run] * matrix_factor * factor + bias[run];
      if (p.has_vectors) {
        columns[0].write(p.out[column], Run{first_row, run_rows, runs});
      } else {
        UNROLL for (int i = 0; i < 4 * kRuns; ++i) {
          const uint32_t row = row_of(i / 4, i % 4);
          if (row < p.rows) set_element(p.out[column], row, columns[0][i / 4][i % 4]);
        }
      }
    }
    UNROLL for (int next = 1; next < kColumns; ++next)
      columns[next - 1] = columns[next];
  }
}

template <typename Engine>
DEVICE void multiply_tile(const BlockwiseGemmParams& p, uint32_t first_block) {
  static SHARED uint32_t shared[Pipeline<Engine>::kSharedWords];
  const TileShare share(p.tiles, block_index(first_block));
  float scale = 1;
  if constexpr (scales_columns(Engine::kArithmetic)) {
    scale = range_scale(reduce_block<Max>(fetch_float(p.bounds + 4 * thread_index())),
                        row_limit_log2(Engine::kArithmetic, DType::kBF16));
  }
  Engine engine;
  Pipeline<Engine> pipeline(
      {p.product, p.tiles.depth, share.row_tile * kTileRows + thread_index(), 0, share.first_step,
       share.column_tile * TileShare::all_steps(p.tiles) + share.first_step},
      scale, share.steps, shared);
  engine.run(pipeline);
  Results<Engine> results(engine);

  // Found again, so that the main loop need not keep it in registers.
  const TileShare again(p.tiles, opaque(block_index(first_block)));
  if (again.is_cut() && !results.gather(p.tiles.split, again)) return;
  write_results(p, again, results, inverse_of_scale(scale));
}

#define QGEMM(name, Tile, arithmetic, bits, transposed)                                         \
  KERNEL(kQGemmThreads, resident_tiles(kTarget, arithmetic, tile_columns(kTarget, arithmetic))) \
  name(BlockwiseGemmParams p, uint32_t first_block) {                                           \
    multiply_tile<Tile<BlockwiseWeights<bits, transposed>, tile_columns(kTarget, arithmetic)>>( \
        p, first_block);                                                                        \
  }

KERNEL(kLayOutThreads, 2) lay_out_floats(LayOutBlockwiseParams p, uint32_t first_block) {
  lay_out<FloatLayout>(p, block_index(first_block));
}
QGEMM(nibbles, FloatTile, Arithmetic::kFloat, 4, false)
QGEMM(nibbles_transposed, FloatTile, Arithmetic::kFloat, 4, true)
QGEMM(bytes, FloatTile, Arithmetic::kFloat, 8, false)
QGEMM(bytes_transposed, FloatTile, Arithmetic::kFloat, 8, true)

#if __CUDA_ARCH__ >= 700
KERNEL(kLayOutThreads, 2) lay_out_halves(LayOutBlockwiseParams p, uint32_t first_block) {
  const uint32_t block = block_index(first_block);
  if (block >= p.strips) return bound_matrix(p, block - p.strips);
  lay_out<TensorCoreLayout>(p, block);
}
QGEMM(nibbles_mma, TensorCoreTile, Arithmetic::kTensorCore, 4, false)
QGEMM(nibbles_transposed_mma, TensorCoreTile, Arithmetic::kTensorCore, 4, true)
QGEMM(bytes_mma, TensorCoreTile, Arithmetic::kTensorCore, 8, false)
QGEMM(bytes_transposed_mma, TensorCoreTile, Arithmetic::kTensorCore, 8, true)
#endif

}  // namespace oldflame::kernels
