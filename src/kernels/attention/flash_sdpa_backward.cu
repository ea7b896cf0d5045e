// The backward pass of flash attention. Some blocks take 64 keys and go through the queries; the
// others take 64 queries and go through the keys. Both work out the weights again, and neither
// needs atomics.
#include "../common/block_reduce.cuh"
#include "flash_sdpa_tile.cuh"
#include "gradient_ranges.cuh"

namespace oldflame::kernels {

// FlashAttention's delta: the dot product of each query's output with its gradient. A set of lanes
// takes a query.
KERNEL(kSdpaThreads, 4) sdpa_backward_delta(SdpaParams p, uint32_t first_block) {
  const uint32_t row = block_index(first_block) * kSets + own_set();
  uint32_t batch = row;
  const uint32_t query = p.queries.take(batch);
  const uint32_t head = p.heads.take(batch);
  const int32_t end = row < p.rows ? query + 1 : 0;
  const Slab out(p.out, query, end, head, batch, p.value_size);
  const Slab gradient(p.out_gradient, query, end, head, batch, p.value_size);
  float level = 0;
  NO_UNROLL for (int32_t element = 0; element < p.value_size; element += 2 * kSetElements) {
    Chunk<float, 4, 2> y, dy;
    y.read(out.elements, out.along(0, element));
    dy.read(gradient.elements, gradient.along(0, element));
    level += y.sum([&](float x, int k, int i) INLINED { return x * dy[k][i]; });
  }
  level = reduce_lanes<Sum, kSetLanes>(level);
  if (row < p.rows && own_lane() == 0) store(p.levels + 4ULL * row, level);
}

// Takes each query's own number from its scores.
DEVICE void subtract_by_query(const SdpaParams& p, const Tile& tile, Address numbers,
                              Scores& scores) {
  numbers += 4ULL * (tile.batch * p.heads.value + tile.head) * p.queries.value;
  const auto of = [&](uint32_t query) INLINED {
    return load<float>(numbers + 4ULL * min(query, p.queries.value - 1));
  };
  const int32_t first =
      afresh(tile.transposed ? tile.first_column + own_lane() : tile.first_row + own_set());
  if (tile.transposed) {
    scores.each([&](float x, int, int c) INLINED { return x - of(first + kSetLanes * c); });
  } else {
    scores.each([&](float x, int r, int) INLINED { return x - of(first + kSets * r); });
  }
}

DEVICE Slab either(bool first, const Slab& a, const Slab& b) {
  Slab chosen = a;
  chosen.elements.data = first ? a.elements.data : b.elements.data;
  chosen.first = first ? a.first : b.first;
  chosen.step = first ? a.step : b.step;
  chosen.count = first ? a.count : b.count;
  chosen.size = first ? a.size : b.size;
  return chosen;
}

// With kApart, the registers cannot hold two sets of sums, and the values' gradient has blocks of
// its own.
template <int kVectors, bool kApart>
DEVICE void differentiate(const SdpaParams& p, uint32_t first_block) {
  using Product = Products<kVectors>;
  const auto queries = static_cast<int32_t>(p.queries.value);
  uint32_t rest = block_index(first_block);
  Tile tile = {};
  tile.transposed = rest < p.key_blocks;
  const bool by_key = tile.transposed;
  if (!by_key) rest -= p.key_blocks;
  const int32_t element = p.slices.take(rest) * Product::kSlice;
  const bool values_only = kApart && by_key && rest % 2 != 0;
  if (kApart && by_key) rest /= 2;
  if (kApart && element >= (values_only ? p.value_size : p.key_size)) return;
  uint32_t key_head, end_head;
  int32_t begin, end;
  if (by_key) {
    tile.first_row = p.key_tiles.take(rest) * kSdpaTile;
    key_head = p.key_heads.take(rest);
    tile.head = key_head * p.group.value;
    end_head = tile.head + p.group.value;
    begin = max(tile.first_row - p.diagonal, 0) & -kSdpaTile;
    end = queries;
  } else {
    if (element >= p.key_size) return;
    tile.first_row = (p.query_tiles.value - 1 - p.query_tiles.take(rest)) * kSdpaTile;
    tile.head = p.heads.take(rest);
    key_head = p.group.quotient(tile.head);
    end_head = tile.head + 1;
    begin = 0;
    end = min(p.keys, tile.first_row + kSdpaTile + p.diagonal);
  }
  tile.batch = rest;
  if (p.ranges != 0 && GradientRanges(p, key_head, tile.batch).suit_tensor_cores(p)) return;
  const auto of_queries = [&](const HeadMatrices& from, int32_t size) INLINED {
    return Slab(from, by_key ? tile.first_column : tile.first_row, queries, tile.head, tile.batch,
                size);
  };
  const auto of_keys = [&](const HeadMatrices& from, int32_t size) INLINED {
    return Slab(from, by_key ? tile.first_row : tile.first_column, p.keys, key_head, tile.batch,
                size);
  };
  const auto dots = [&](const Slab& a, const Slab& b) INLINED {
    return Product::dots(either(by_key, b, a), either(by_key, a, b));
  };

  typename Product::Sums own_sums, value_sums;
  NO_UNROLL for (; tile.head < end_head; ++tile.head) {
    NO_UNROLL for (tile.first_column = begin; tile.first_column < end;
                   tile.first_column += kSdpaTile) {
      Scores weights;
      if (!tile.find_bias(p, weights)) continue;
      Scores slopes = dots(of_queries(p.q, p.key_size), of_keys(p.k, p.key_size));
      weights.each([&](float bias, int r, int c)
                       INLINED { return fma(slopes.at[r][c], p.scale, bias); });
      subtract_by_query(p, tile, p.log_sum_exp, weights);
      weights.each([](float x, int, int) INLINED { return exp(x); });
      weights.settle();

      const uint32_t kept = p.drop_below != 0 ? tile.draw_kept(p) : 0;
      if (values_only) {
        slopes = weights;
      } else {
        slopes = dots(of_queries(p.out_gradient, p.value_size), of_keys(p.v, p.value_size));
      }
      if (p.drop_below != 0) Tile::drop(p, kept, slopes);
      if (!values_only) {
        subtract_by_query(p, tile, p.levels, slopes);
        slopes.each([&](float x, int r, int c) INLINED { return x * weights.at[r][c]; });
      }
      slopes.settle();

      const Slab gradients = of_queries(p.out_gradient, p.value_size);
      if (!kApart && by_key && element < p.value_size) {
        if (p.drop_below != 0) Tile::drop(p, kept, weights);
        Product::add(value_sums, weights, gradients, element);
      }
      const Slab others = either(by_key, of_queries(p.q, p.key_size), of_keys(p.k, p.key_size));
      Product::add(own_sums, slopes, either(values_only, gradients, others), element);
    }
  }
  --tile.head;
  const Slab of_values = of_keys(p.v_gradient, p.value_size);
  const Slab own =
      either(by_key, of_keys(p.k_gradient, p.key_size), of_queries(p.q_gradient, p.key_size));
  Product::write(own_sums, values_only ? 1 : p.scale, either(values_only, of_values, own), element);
  if (!kApart && by_key) Product::write(value_sums, 1, of_values, element);
}

KERNEL(kSdpaThreads, 2) sdpa_backward_64(SdpaParams p, uint32_t first) {
  differentiate<2, false>(p, first);
}
KERNEL(kSdpaThreads, 2) sdpa_backward_128(SdpaParams p, uint32_t first) {
  differentiate<4, true>(p, first);
}

}  // namespace oldflame::kernels
