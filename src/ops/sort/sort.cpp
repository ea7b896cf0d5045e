#include "ops/sort/sort.hpp"

#include <algorithm>
#include <bit>

#include "kernels/sort/sort.hpp"
#include "ops/core/layout.hpp"
#include "ops/core/splitting.hpp"

namespace oldflame::ops {
namespace {

using kernels::kTileEntries;
using kernels::SortPassParams;

// Short rows share a block, up to this many entries.
constexpr int64_t kSharedTileEntries = 512;
constexpr double kInstructionsPerExchange = 30;
// Counting ranks takes time that grows with the square of a row's length.
constexpr int64_t kLongestRankedRow = 1024;
constexpr double kInstructionsPerComparison = 8;

uint32_t bits_to_hold(int64_t count) { return std::bit_width<uint64_t>(count - 1); }

// The length of a row once each `run` of it has been cut to `kept`.
uint32_t count_after(uint32_t count, int64_t run, uint32_t kept) {
  return count / run * kept + std::min<uint32_t>(count % run, kept);
}

Grid plan_rank_pass(SortPassParams& p, uint32_t wanted) {
  const int64_t threads = std::min<int64_t>(round_up(p.count, 32), kernels::kMaxArgsortThreads);
  p.kept = wanted;
  p.row_runs = Divisor::of(divide_up(p.count, threads));
  const int64_t blocks = int64_t{p.row_count} * p.row_runs.value;
  Grid grid = grid_of_items(blocks * threads * (p.row_runs.value + 1), 0);
  grid.blocks = blocks;
  grid.threads = static_cast<int>(threads);
  grid.instructions += static_cast<double>(blocks * threads * p.count) * kInstructionsPerComparison;
  return grid;
}

Grid plan_tile_pass(SortPassParams& p, uint32_t wanted) {
  p.tile_bits = bits_to_hold(std::min<int64_t>(p.count, kTileEntries));
  const int64_t tile = int64_t{1} << p.tile_bits;
  p.kept = std::min<uint32_t>(wanted, tile);
  p.kept_bits = bits_to_hold(p.kept);
  p.out_count = count_after(p.count, tile, p.kept);
  p.row_runs = Divisor::of(divide_up(p.count, tile));
  const int64_t entries = int64_t{p.row_count} * p.row_runs.value * tile;
  p.block_bits = std::max(p.tile_bits, bits_to_hold(std::min(entries, kSharedTileEntries)));

  const int64_t block = int64_t{1} << p.block_bits;
  Grid grid = grid_of_items(entries, 16);
  grid.blocks = divide_up(entries, block);
  grid.threads = static_cast<int>(std::clamp<int64_t>(block / 2, 32, kernels::kTileThreads));
  grid.instructions +=
      static_cast<double>(entries * p.tile_bits * (p.tile_bits + 1)) / 4 * kInstructionsPerExchange;
  return grid;
}

Grid plan_merge_pass(SortPassParams& p, uint32_t wanted) {
  p.run = p.kept;
  const int64_t pair = 2 * int64_t{p.run};
  p.kept = static_cast<uint32_t>(std::min<int64_t>(wanted, pair));
  p.out_count = count_after(p.count, pair, p.kept);
  p.row_runs = Divisor::of(divide_up(p.count, pair));
  p.pair_blocks = Divisor::of(divide_up(p.kept, kernels::kMergeEntries));
  Grid grid = grid_of_items(int64_t{p.row_count} * p.out_count, 32);
  grid.blocks = int64_t{p.row_count} * p.row_runs.value * p.pair_blocks.value;
  grid.threads = kernels::kMergeThreads;
  return grid;
}

// What the first pass, once it is planned, leaves for the next.
size_t bytes_between_passes(const SortPassParams& p) {
  return p.row_runs.value > 1 ? size_t{p.row_count} * p.out_count * (p.bytes == 8 ? 16 : 8) : 0;
}

// Pieces of fewer elements than this need no more than scratch memory, unless one row does.
int64_t sort_piece_limit(const Context& context, const Tensor& in, int axis, int64_t wanted) {
  SortPassParams row = {.bytes = layout::bytes_of(in.type),
                        .row_count = 1,
                        .count = static_cast<uint32_t>(in.extent[axis])};
  plan_tile_pass(row, static_cast<uint32_t>(wanted));
  const size_t bytes = 2 * bytes_between_passes(row);
  if (bytes == 0 || bytes > context.scratch_bytes()) return context.limits().elements;
  const auto rows = static_cast<int64_t>(context.scratch_bytes() / bytes);
  return std::min(rows * row.count + 1, context.limits().elements);
}

}  // namespace

Refusal refusal(const Sort& op) {
  if (!op.values && !op.indices) return "a sort needs an output";
  if (auto no = layout::refuse_bad_axis(op.axis)) return no;
  if (auto no = layout::refuse_quantised("input", op.in)) return no;
  const Tensor& some = op.values ? *op.values : *op.indices;
  if (some.extent[op.axis] > op.in.extent[op.axis] ||
      layout::first_along(some, op.axis).extent != layout::first_along(op.in, op.axis).extent) {
    return refuse("output", some, "have a row no longer for each of " + describe(op.in));
  }
  if (op.values && op.values->type != op.in.type) {
    return refuse("output", *op.values, "have the input's type");
  }
  if (op.indices) {
    if (auto no = layout::refuse_unless_index("indices", *op.indices)) return no;
    if (op.indices->extent != some.extent) {
      return refuse("indices", *op.indices, "have the shape of the values");
    }
  }
  return refuse_if_too_many(op.in.extent[op.axis]);
}

void run(Context& context, const Sort& op) {
  require("sort", refusal(op));
  const Tensor& some = op.values ? *op.values : *op.indices;
  if (some.elements() == 0) return;
  const int64_t limit = sort_piece_limit(context, op.in, op.axis, some.extent[op.axis]);
  const std::array tensors = {op.in, op.values.value_or(Tensor()), op.indices.value_or(Tensor())};
  for_each_piece(limit, tensors, Axes().set(op.axis), [&](const auto& piece) {
    const auto& [in, values, indices] = piece;
    sort_beside(context,
                {if_given(op.values, values), if_given(op.indices, indices), in, op.axis,
                 op.descending, op.nan_last},
                0);
  });
}

void sort_beside(Context& context, const Sort& op, size_t scratch_taken) {
  const Tensor& some = op.values ? *op.values : *op.indices;
  if (some.elements() == 0) return;
  const auto wanted = static_cast<uint32_t>(some.extent[op.axis]);
  const Tensor rows = layout::first_along(op.in, op.axis);
  SortPassParams p = {.order = layout::ordering_of(op.in.type, op.descending),
                      .rows = make_operand(rows),
                      .step = op.in.stride[op.axis],
                      .bytes = layout::bytes_of(op.in.type),
                      .row_count = static_cast<uint32_t>(rows.elements()),
                      .count = static_cast<uint32_t>(op.in.extent[op.axis])};
  if (op.descending && !op.nan_last) p.order.nan_key = 0;
  if (op.values) {
    p.values = make_operand(layout::first_along(*op.values, op.axis));
    p.value_step = op.values->stride[op.axis];
  }
  if (op.indices) {
    p.indices = make_operand(layout::first_along(*op.indices, op.axis));
    p.index_step = op.indices->stride[op.axis];
  }

  // An MoE router wants only the indices of its few hundred scores.
  if (!op.values && is_float(op.in.type) && p.count <= kLongestRankedRow) {
    const Grid grid = plan_rank_pass(p, wanted);
    return context.launch({"argsort_topk", "argsort_topk"}, grid, p);
  }

  // The passes take turns to write two areas. No pass leaves more than the one before.
  const bool wide = p.bytes == 8;
  Grid grid = plan_tile_pass(p, wanted);
  const size_t area = bytes_between_passes(p);
  const layout::Workspace workspace(context, 2 * area, scratch_taken);
  // While tiles shrink their rows a lot, sorting again takes fewer launches than merging.
  const bool tiles_again = wanted <= kTileEntries / 8;
  for (bool tiles = true;; tiles = tiles_again) {
    const bool last = p.row_runs.value == 1;
    p.to = last ? 0 : workspace.address() + (p.from == workspace.address() ? area : 0);
    const auto names = tiles ? std::array{"bitonic_sort_32", "bitonic_sort_64"}
                             : std::array{"merge_32", "merge_64"};
    context.launch({"bitonic_sort", names.at(wide)}, grid, p);
    if (last) return;
    p.from = p.to;
    p.count = p.out_count;
    grid = tiles_again ? plan_tile_pass(p, wanted) : plan_merge_pass(p, wanted);
  }
}

}  // namespace oldflame::ops
