// GEMV and dequantisation for the codebook types (IQ1, IQ2 and IQ3), which are read as the model
// file has them.
#include "formats/codebook.cuh"

#include "../common/block_reduce.cuh"
#include "../common/choose.cuh"
#include "../common/elements.cuh"
#include "../copy/row_index.cuh"
#include "../moe/routing.cuh"
#include "qgemv.hpp"

namespace oldflame::kernels {

constexpr uint32_t kBlockWeights = 256;
constexpr int kCodebookRows = codebook_rows(kTarget);

template <typename Use>
DEVICE void with_codebook_type(DType type, Use use) {
  with_type<DType::kIQ1_S, DType::kIQ3_S>(type, use);
}

// A warp takes a block at a time, so a lane's offsets within it never change.
KERNEL(kQGemmThreads, 4) qgemv(QGemvParams p, uint32_t first_block) {
  const Product& product = p.products[0];
  uint32_t batch = block_index(first_block);
  const uint32_t column = p.column_tiles.take(batch);
  const uint32_t tile = p.row_tiles.take(batch);
  const uint32_t first_row = (tile * kQGemmThreads + thread_index()) / kWarpSize * kCodebookRows;
  const uint32_t lane = thread_index() % kWarpSize;
  uint32_t matrix = p.batches_per_weights.quotient(batch);
  uint32_t blocks = p.depth / kBlockWeights;
  if (is_routed(p.routing)) {
    const Expert expert(p.routing, column, batch);
    if (expert.is_idle) return;
    matrix = expert.index;
    if (expert.gives_zeros) blocks = 0;
  }
  Address rows[kCodebookRows];
  UNROLL for (int r = 0; r < kCodebookRows; ++r)
    rows[r] = product.weights.at(min(first_row + r, product.rows - 1), matrix);
  const Address in = p.in.at(column, batch) + 32 * lane;

  float sums[kCodebookRows] = {};
  with_codebook_type(p.type, [&]<DType kType>() INLINED {
    NO_UNROLL for (uint32_t i = 0; i < blocks; ++i) {
      const Address at = in + 4 * kBlockWeights * i;
      const Float4 x[] = {fetch_floats(at), fetch_floats(at + 16)};
      UNROLL for (int r = 0; r < kCodebookRows; ++r) {
        const Octet weights = read_octet<kType>(rows[r] + i * block_size(kType).bytes, lane);
        float sum = 0;
        UNROLL for (int e = 0; e < 8; ++e)
          sum = fma(weights[e], x[e / 4][e % 4], sum);
        sums[r] = fma(sum, weights.scale, sums[r]);
      }
    }
  });

  float value = 0;
  UNROLL for (uint32_t r = 0; r < kCodebookRows; ++r) {
    const float sum = reduce_lanes<Sum>(sums[r]);
    value = lane == r ? sum : value;
  }
  const uint32_t row = first_row + lane;
  if (lane >= kCodebookRows || row >= product.rows) return;
  if (product.addend.data != 0) value += load<float>(product.addend.at(column, batch) + 4ULL * row);
  store(product.out.at(column, batch) + 4ULL * row, value);
}

// An item is an element, while the input is indexed by block.
KERNEL(kPointwiseThreads, 4) dequantise(CopyParams p, uint32_t first_block) {
  const Item item(p, first_block);
  if (!item.writes) return;
  Octet weights = {};
  if (item.reads) {
    const Address block = p.in.at(item.index / kBlockWeights) + item.in_offset;
    with_codebook_type(p.in.type, [&]<DType kType>() INLINED {
      weights = read_octet<kType>(block, item.index % kBlockWeights / 8);
    });
  }
  weights.nibbles >>= item.index % 8 * 4;
  store_element(p.out.type, item.out, weights[0] * weights.scale);
}

}  // namespace oldflame::kernels
