// Quantising to blocks of levels and to rows of signed bytes, and dequantising, with the roundings
// of bitsandbytes.
#include "../common/block_sizes.hpp"
#include "../common/chunk.cuh"
#include "formats/blockwise.cuh"
#include "nearest_level.cuh"
#include "quantize_blockwise.hpp"

namespace oldflame::kernels {

static_assert(kPointwiseThreads == kByteLevels);

KERNEL(kPointwiseThreads, 4) quantise(QuantiseBlockwiseParams p, uint32_t first_block) {
  static SHARED LevelBounds bounds;
  const bool has_bytes = p.level_table != 0;
  bounds.fill(has_bytes ? kByteLevels : kNibbleLevels, [&](uint32_t i) INLINED {
    return has_bytes ? fetch_float(p.level_table + 4 * i) : p.ascending_levels[i];
  });
  sync_block();
  const uint32_t block =
      block_index(first_block) * (kPointwiseThreads / kWarpSize) + thread_index() / kWarpSize;
  if (block >= p.blocks) return;
  const uint32_t first = block * p.block, end = min(first + p.block, p.count);

  float greatest = 0;
  NO_UNROLL for (uint32_t i = first + lane_index(); i < end; i += kWarpSize)
    greatest = MaxOrNaN::of(greatest, abs(element_of<float>(p.in, i)));
  greatest = reduce_lanes<MaxOrNaN>(greatest);
  if (lane_index() == 0) store(p.scales + 4ULL * block, greatest);

  const float inverse = inverse_of_greatest(greatest);
  const auto scaled = [&](uint32_t i)
                          INLINED { return i < end ? element_of<float>(p.in, i) * inverse : 0; };
  if (has_bytes) {
    NO_UNROLL for (uint32_t i = first + lane_index(); i < end; i += kWarpSize)
      store<uint8_t>(p.codes + i, bounds.nearest<kByteLevels>(scaled(i)));
    return;
  }
  const auto nibble = [&](uint32_t i) INLINED {
    return p.codes_by_rank >> 4 * bounds.nearest<kNibbleLevels>(scaled(i)) & 15;
  };
  NO_UNROLL for (uint32_t i = first + 2 * lane_index(); i < end; i += 2 * kWarpSize)
    store<uint8_t>(p.codes + i / 2, nibble(i) << 4 | nibble(i + 1));
}

KERNEL(kMaxRowThreads, 1) quantise_rows(QuantiseRowsParams p, uint32_t first_block) {
  const uint32_t row = block_index(first_block);
  const auto inlier = [&](uint32_t i, bool marks) INLINED {
    const float x = element_of<float>(p.in, row * p.length + i);
    if (p.outliers == 0 || !(abs(x) >= p.threshold)) return x;
    if (marks) atomic_max(p.outliers + 4ULL * i, 1U);
    return 0.F;
  };
  float greatest = 0;
  NO_UNROLL for (uint32_t i = thread_index(); i < p.length; i += block_threads())
    greatest = MaxOrNaN::of(greatest, abs(inlier(i, true)));
  greatest = reduce_block<MaxOrNaN>(greatest);
  if (thread_index() == 0) store(p.scales + 4ULL * row, greatest);

  const float inverse = greatest > 1e-36F ? 1 / greatest * 127 : 0;
  NO_UNROLL for (uint32_t i = thread_index(); i < p.length; i += block_threads())
    store<int8_t>(p.codes + (row * p.length + i), round_to_int(inlier(i, false) * inverse));
}

// As the first of eight codes that lie together.
DEVICE uint32_t fetch_code(const BlockwiseMatrix& w, uint32_t row, uint32_t place) {
  const uint32_t index = row * w.length + place;
  if (w.layout == CodeLayout::kNibbles) return fetch_byte(w.codes + index / 2) << index % 2 * 4;
  if (w.layout != CodeLayout::kInt4Tiles) return fetch_byte(w.codes + index);
  const Address word =
      int4_tile_address(w, row, place / kGroupSize) + place % 8 / 2 * 4 * w.tile_groups;
  return fetch1(word) >> 4 * (place % kGroupSize / 8 + place % 2 * 4) << 4;
}

template <int kWidth>
DEVICE void dequantise_item(const DequantiseBlockwiseParams& p, uint32_t first_block) {
  const BlockwiseMatrix& w = p.weights;
  const bool has_bytes =
      w.layout == CodeLayout::kIndexBytes || w.layout == CodeLayout::kSignedBytes;
  // Every lane must reach the shuffles.
  const uint32_t item = min(grid_thread_index(first_block), p.items - 1);
  uint32_t row = item;
  const uint32_t place = p.first_place + p.row_items.take(row) * kWidth;
  row += p.first_row;

  const uint32_t index = row * w.length + place;
  Word2 codes = {};
  if (kWidth == 1) {
    codes.x = fetch_code(w, row, place);
  } else if (has_bytes) {
    codes = fetch2(w.codes + index);
  } else {
    codes.x = fetch1(w.codes + index / 2);
  }
  const Scale scale = scale_at(w, w.scale_index(row, place));
  const NibbleLevels levels(w);

  Chunk<float, min(kWidth, 4), (kWidth + 3) / 4> values;
  if (w.layout == CodeLayout::kIndexBytes) {
    values.each([&](float, int k, int i)
                    INLINED { return fetch_float(w.level_table + 4 * (codes[k] >> 8 * i & 255)); });
  } else if (has_bytes) {
    values.each([&](float, int k, int i) INLINED { return signed_byte_level(codes[k], i); });
  } else {
    values.each([&](float, int k, int i) INLINED { return levels.of(codes.x, 4 * k + i); });
  }
  values.each([&](float level, int, int)
                  INLINED { return fma(level, scale.factor, scale.offset); });
  if (grid_thread_index(first_block) < p.items) values.write(p.out, Run{item * kWidth, 4, 2});
}

KERNEL(kPointwiseThreads, 4) dequantise_1(DequantiseBlockwiseParams p, uint32_t first_block) {
  dequantise_item<1>(p, first_block);
}
// For aligned eights that share a scale, of any layout but kInt4Tiles.
KERNEL(kPointwiseThreads, 4) dequantise_8(DequantiseBlockwiseParams p, uint32_t first_block) {
  dequantise_item<8>(p, first_block);
}

}  // namespace oldflame::kernels
