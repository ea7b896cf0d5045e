// Quantised GEMM (qgemm): weights of one type times many columns, for prompts. A block takes 128
// rows by a tile of columns and walks the depth 32 at a time. Each thread dequantises one row's
// weights into shared memory, so no dequantised copy of the matrix ever exists, and the next step
// loads while this one multiplies.
#include "../moe/routing.cuh"
#include "tensor_core_engine.cuh"

namespace oldflame::kernels {

constexpr DType kType = DType::WEIGHT_TYPE;
constexpr Arithmetic kArithmetic = qgemm_arithmetic(kTarget, kType);
constexpr int kTileColumns = tile_columns(kTarget, kArithmetic);
constexpr bool kScalesRows = scales_rows(kArithmetic, kType);
constexpr bool kPrefetches = kTarget > 30;  // it takes registers

using Weights = Either<is_quantised(kType), QuantisedWeights<kType>, FloatWeights<kType>>;
using Tile = Either<kArithmetic == Arithmetic::kFloat, FloatTile<Weights>,
                    Either<kArithmetic == Arithmetic::kHalf2, Half2Tile<Weights>,
                           Either<kArithmetic == Arithmetic::kDp4a, Dp4aTile<Weights>,
                                  TensorCoreTile<Weights, kScalesRows>>>>;

// A thread's part of one step's prepared activations, on their way to shared memory.
class Activations {
 public:
  static constexpr uint32_t kWords = tile_words(kArithmetic) * kTileColumns;

  DEVICE Activations(const QGemmParams& p, uint32_t tile, uint32_t steps)
      : next_(p.in.data + tile * steps * kWords * 4 + 16 * thread_index()) {}

  DEVICE void fetch_next() {
    UNROLL for (uint32_t i = 0; i < kCount; ++i) {
      if (has(i)) vectors_[i] = fetch4(next_ + 16 * kQGemmThreads * i);
    }
    next_ += kWords * 4;
  }
  DEVICE void stage(uint32_t* shared) const {
    UNROLL for (uint32_t i = 0; i < kCount; ++i) {
      if (has(i)) vector_at<Word4>(shared[4 * (kQGemmThreads * i + thread_index())]) = vectors_[i];
    }
  }

 private:
  static constexpr uint32_t kCount = (kWords / 4 + kQGemmThreads - 1) / kQGemmThreads;

  static DEVICE bool has(uint32_t i) {
    return kQGemmThreads * (i + 1) <= kWords / 4 || kQGemmThreads * i + thread_index() < kWords / 4;
  }

  Address next_;
  Word4 vectors_[kCount];
};

constexpr uint32_t kWeightWords = Tile::kWeightWords * kTileRows;

constexpr uint32_t kSharedWords =
    max(kWeightWords + Activations::kWords, uint32_t{kPassColumns} * kTileRows);

// Results pass through shared memory so that each thread writes its own row: the writes coalesce
// whatever the output's alignment, and the row's scale is already at hand.
DEVICE void epilogue(const QGemmParams& p, const Tile& tile, uint32_t* shared, uint32_t row,
                     uint32_t first_column, uint32_t batch, float row_factor) {
  const Product& product = p.products[0];
  UNROLL for (int pass = 0; pass < kTileColumns / kPassColumns; ++pass) {
    const uint32_t first = first_column + pass * kPassColumns;
    // Empty places come last in a tile.
    if (column_at(p.routing, first) >= p.columns) return;
    if (pass > 0) sync_block();
    tile.put_results(pass, shared);
    sync_block();

    const Address out = product.out.at(0, batch) + 4ULL * row;
    const Address addend = product.addend.at(0, batch) + 4ULL * row;
    NO_UNROLL for (uint32_t c = 0; c < (row < product.rows ? kPassColumns : 0); ++c) {
      const uint32_t column = column_at(p.routing, first + c);
      if (column >= p.columns) break;
      float value = as_float(shared[Tile::result_index(thread_index(), c)]) * row_factor;
      if constexpr (scales_columns(kArithmetic)) {
        const uint32_t input = batch * p.columns + p.routing.sharing.quotient(column);
        const float range = as_float(fetch1(p.column_ranges + 4 * input));
        value *= inverse_of_scale(range_scale(range, column_limit_log2(kArithmetic)));
      }
      if (product.addend.data != 0) value += load<float>(addend + column * product.addend.stride);
      store(out + column * product.out.stride, value);
    }
  }
}

KERNEL(kQGemmThreads, kArithmetic == Arithmetic::kFloat ? 3 : 2)
qgemm(QGemmParams p, uint32_t first_block) {
  static SHARED uint32_t shared[kSharedWords];
  const Product& product = p.products[0];
  uint32_t batch = block_index(first_block);
  const uint32_t column_tile = p.column_tiles.take(batch);
  const uint32_t row = p.row_tiles.take(batch) * kTileRows + thread_index();
  const uint32_t read_row = min(row, product.rows - 1);
  uint32_t weights_batch = p.batches_per_weights.quotient(batch);
  if (is_routed(p.routing)) {
    const Expert expert(p.routing, column_tile, batch);
    if (expert.is_idle) return;
    weights_batch = expert.index;
  }
  const uint32_t steps = (p.depth + kGroupSize - 1) / kGroupSize;

  float row_scale = 1;
  if constexpr (kScalesRows) {
    row_scale =
        range_scale(load<float>(p.row_ranges + 4 * (weights_batch * product.rows + read_row)),
                    row_limit_log2(kArithmetic));
  }

  Weights weights(p, read_row, weights_batch);
  Activations activations(p, batch * p.column_tiles.value + column_tile, steps);
  const auto fetch = [&](uint32_t step) {
    weights.fetch(step);
    activations.fetch_next();
  };

  Tile tile;
  const auto take_step = [&](uint32_t step, int step_of_round) INLINED {
    if (!kPrefetches) fetch(step);
    Tile::stage(weights, row_scale, shared);
    activations.stage(shared + kWeightWords);
    // Ahead of the barrier, or ptxas sinks the loads to the end of the step.
    if (kPrefetches && step + 1 < steps) fetch(step + 1);
    sync_block();
    tile.multiply(shared, shared + kWeightWords, step_of_round);
    sync_block();
  };

  if (kPrefetches) fetch(0);
  NO_UNROLL for (uint32_t first = 0; first < steps; first += Tile::kRoundSteps) {
    take_step(first, 0);
    if (Tile::kRoundSteps == 2 && first + 1 < steps) take_step(first + 1, 1);
    tile.settle();
  }

  epilogue(p, tile, shared, row, column_tile * kTileColumns, batch,
           inverse_of_scale(row_scale) * power_of_two(-Tile::kScaleLog2));
}

}  // namespace oldflame::kernels
