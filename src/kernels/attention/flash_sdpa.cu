// The forward pass of scaled dot-product attention (SDPA), as flash attention with an online
// softmax. A block takes 64 queries.
#include "../common/block_reduce.cuh"
#include "flash_sdpa_tile.cuh"

namespace oldflame::kernels {

template <int kVectors>
DEVICE void sdpa(const SdpaParams& p, uint32_t first_block) {
  using Product = Products<kVectors>;
  uint32_t rest = block_index(first_block);
  const int32_t element = p.slices.take(rest) * Product::kSlice;
  Tile tile = {};
  // Under a causal mask the last queries have the most to do, so they start first.
  tile.first_row = (p.query_tiles.value - 1 - p.query_tiles.take(rest)) * kSdpaTile;
  tile.head = p.heads.take(rest);
  tile.batch = rest;
  const uint32_t key_head = p.group.quotient(tile.head);
  const Slab queries(p.q, tile.first_row, p.queries.value, tile.head, tile.batch, p.key_size);

  typename Product::Sums sums;
  Float4 greatest = -__FLT_MAX__;
  Float4 totals = {};  // of this lane's keys
  const int32_t end = min(p.keys, tile.first_row + kSdpaTile + p.diagonal);
  NO_UNROLL for (; tile.first_column < end; tile.first_column += kSdpaTile) {
    Scores bias;
    if (!tile.find_bias(p, bias)) continue;
    Scores weights =
        Product::dots(queries, Slab(p.k, tile.first_column, end, key_head, tile.batch, p.key_size));
    weights.each([&](float dot, int r, int c) INLINED { return fma(dot, p.scale, bias.at[r][c]); });
    UNROLL for (int r = 0; r < kRows; ++r) {
      float next = greatest[r];
      UNROLL for (const float score : weights.at[r])
        next = max(next, score);
      next = reduce_lanes<Max, kSetLanes>(next);
      const float fade = exp(greatest[r] - next);
      greatest[r] = next;
      totals[r] *= fade;
      sums[r].each([&](float sum, int, int) INLINED { return sum * fade; });
      UNROLL for (float& score : weights.at[r]) {
        score = exp(score - next);
        totals[r] += score;
      }
    }
    if (p.drop_below != 0) Tile::drop(p, tile.draw_kept(p), weights);
    Product::add(sums, weights,
                 Slab(p.v, tile.first_column, end, key_head, tile.batch, p.value_size), element);
  }

  // Lane r finishes row r.
  float own_total = 0;
  float own_greatest = 0;
  UNROLL for (int r = 0; r < kRows; ++r) {
    const float total = reduce_lanes<Sum, kSetLanes>(totals[r]);
    totals[r] = total == 0 ? 0 : reciprocal(total);
    own_total = own_lane() == r ? total : own_total;
    own_greatest = own_lane() == r ? greatest[r] : own_greatest;
  }
  Product::write(sums, totals,
                 Slab(p.out, tile.first_row, p.queries.value, tile.head, tile.batch, p.value_size),
                 element);
  const uint32_t query = tile.first_row + own_set() + kSets * own_lane();
  if (p.log_sum_exp != 0 && element == 0 && own_lane() < kRows && query < p.queries.value) {
    store(
        p.log_sum_exp + 4ULL * ((tile.batch * p.heads.value + tile.head) * p.queries.value + query),
        own_total == 0 ? 0 : own_greatest + precise::log(own_total));
  }
}

// Volta needs more registers than three blocks would leave it.
KERNEL(kSdpaThreads, kTarget < 70 ? 3 : 2) sdpa_64(SdpaParams p, uint32_t first) {
  sdpa<2>(p, first);
}
KERNEL(kSdpaThreads, 2) sdpa_96(SdpaParams p, uint32_t first) { sdpa<3>(p, first); }
KERNEL(kSdpaThreads, 2) sdpa_128(SdpaParams p, uint32_t first) { sdpa<4>(p, first); }

}  // namespace oldflame::kernels
