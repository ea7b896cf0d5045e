#include "ops/qgemm/blockwise_matrix.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "ops/core/launching.hpp"

namespace oldflame::ops {
namespace {

int64_t scale_count(const BlockwiseMatrix& w) {
  return w.layout == CodeLayout::kSignedBytes ? w.rows : divide_up(w.rows * w.length, w.block);
}

Refusal refuse_codes(const BlockwiseMatrix& w) {
  const bool has_nibbles = w.layout == CodeLayout::kNibbles || w.layout == CodeLayout::kInt4Tiles;
  const int64_t bytes = divide_up(w.rows * w.length, has_nibbles ? 2 : 1);
  // Codes that are stored as a wider type end with padding.
  const int64_t elements = divide_up(bytes, kernels::block_size(w.codes.type).bytes);
  if (auto no = refuse_unless_array("codes", w.codes, w.codes.type, elements)) return no;
  if (w.layout != CodeLayout::kInt4Tiles) return {};
  const bool has_whole_tiles = (w.tile_groups == 1 || w.tile_groups == 2 || w.tile_groups == 4) &&
                               w.rows % 8 == 0 &&
                               w.length % (w.tile_groups * kernels::kGroupSize) == 0;
  if (!has_whole_tiles || w.codes.type != DType::kI32) {
    return refuse("codes", w.codes, "be I32, in whole tiles of 8 rows by 32, 64 or 128 weights");
  }
  if (w.block % kernels::kGroupSize != 0 || w.length % w.block != 0) {
    return "a scale must cover a multiple of 32 weights that divides the row";
  }
  return {};
}

Refusal refuse_block_scales(const BlockwiseMatrix& w) {
  const int64_t count = scale_count(w);
  if (!w.nested) {
    if (auto no = refuse_unless_float("scales", w.scales)) return no;
    return refuse_unless_array("scales", w.scales, w.scales.type,
                               w.layout == CodeLayout::kInt4Tiles ? 2 * count : count);
  }
  if (w.layout != CodeLayout::kNibbles) return "only plain nibbles may have nested scales";
  const auto& [levels, scales, offset] = *w.nested;
  if (auto no = refuse_unless_array("scales", w.scales, DType::kU8, count)) return no;
  if (auto no = refuse_unless_array("nested levels", levels, DType::kF32, kernels::kByteLevels))
    return no;
  if (auto no = refuse_unless_array("nested offset", offset, DType::kF32, 1)) return no;
  return refuse_unless_array("nested scales", scales, DType::kF32,
                             divide_up(count, kernels::kNestedBlock));
}

}  // namespace

Refusal refuse_unless_array(std::string_view role, const Tensor& tensor, DType type,
                            int64_t count) {
  if (tensor.type == type && tensor.elements() == count && (count == 0 || tensor.is_contiguous()))
    return {};
  return refuse(role, tensor, fmt::format("be {} adjacent {}", count, name_of(type)));
}

Refusal refuse_blockwise(const BlockwiseMatrix& w) {
  if (w.rows < 0 || w.length < 0 || w.block <= 0)
    return "the matrix and its blocks must have sizes";
  if (auto no = refuse_if_too_many(std::max({w.rows, w.length, w.block}))) return no;
  if (auto no = refuse_if_too_many(w.rows * w.length)) return no;
  if (auto no = refuse_codes(w)) return no;
  if (auto no = refuse_block_scales(w)) return no;
  const bool has_indices = w.layout == CodeLayout::kIndexBytes;
  if (!w.level_table) return has_indices ? Refusal("indices need a table of levels") : Refusal();
  return refuse_unless_array("levels", *w.level_table, DType::kF32,
                             has_indices ? kernels::kByteLevels : kernels::kNibbleLevels);
}

kernels::BlockwiseMatrix blockwise_params(const BlockwiseMatrix& w) {
  kernels::BlockwiseMatrix p = {.codes = w.codes.data,
                                .layout = w.layout,
                                .rows = static_cast<uint32_t>(w.rows),
                                .length = static_cast<uint32_t>(w.length),
                                .tile_groups = static_cast<uint32_t>(w.tile_groups),
                                .scales = w.scales.data,
                                .scale_type = w.scales.type,
                                .block = Divisor::of(w.block),
                                .scale_count = static_cast<uint32_t>(scale_count(w)),
                                .unit = w.unit,
                                .level_table = w.level_table ? w.level_table->data : 0};
  if (w.layout == CodeLayout::kNibbles || w.layout == CodeLayout::kIndexBytes) {
    p.flat_length = p.length;
    p.block_step = 1;
  } else {
    p.block_step = w.layout == CodeLayout::kInt4Tiles ? p.rows : 0;
    p.row_step = 1;
  }
  if (w.nested) p.nested = {w.nested->levels.data, w.nested->scales.data, w.nested->offset.data};
  std::ranges::copy(w.levels, p.levels);
  return p;
}

}  // namespace oldflame::ops
