#include "ops/sort/argsort_topk.hpp"

#include <algorithm>

#include "kernels/sort/argsort_topk.hpp"
#include "ops/core/launching.hpp"
#include "ops/sort/sort.hpp"

namespace oldflame::ops {
namespace {

constexpr int kWarp = 32;
constexpr double kInstructionsPerComparison = 8;
// Counting ranks takes time that grows with the square of a row's length.
constexpr int64_t kLongestRankedRow = 8192;

// Whether to use the general sort, which must not allocate here.
bool is_merged(const Argsort& op) { return op.in.extent[0] > 1024 && op.in.elements() <= 1 << 20; }

}  // namespace

Refusal refusal(const Argsort& op) {
  if (auto no = refuse_unless_float("input", op.in)) return no;
  if (op.in.extent[0] > kLongestRankedRow && !is_merged(op)) {
    return refuse("input", op.in, "have rows of at most 8192, or at most 2^20 elements");
  }
  if (op.out.type != DType::kI32 || op.out.extent[0] > op.in.extent[0] ||
      in_items(op.out, op.in.extent[0], 0).extent != op.in.extent) {
    return refuse("output", op.out, "be I32, with a row no longer for each of " + describe(op.in));
  }
  return refuse_if_too_many(op.in.elements());
}

void run(Context& context, const Argsort& op) {
  require("sort", refusal(op));
  if (op.out.elements() == 0) return;
  if (is_merged(op)) {
    return run(context,
               Sort{.indices = op.out, .in = op.in, .descending = op.descending, .nan_last = true});
  }
  const int64_t length = op.in.extent[0];
  const int64_t threads = std::min<int64_t>(round_up(length, kWarp), kernels::kMaxArgsortThreads);
  const int64_t row_blocks = divide_up(length, threads);
  const int64_t blocks = op.in.rows() * row_blocks;
  Grid grid = grid_of_items(blocks * threads * (row_blocks + 1), 0);
  grid.blocks = blocks;
  grid.threads = static_cast<int>(threads);
  grid.instructions += static_cast<double>(blocks * threads * length) * kInstructionsPerComparison;
  context.launch({"argsort_topk", "argsort_topk"}, grid,
                 kernels::ArgsortParams{.out = make_operand(op.out),
                                        .in = make_operand(op.in),
                                        .row_blocks = Divisor::of(row_blocks),
                                        .length = static_cast<uint32_t>(length),
                                        .kept = static_cast<uint32_t>(op.out.extent[0]),
                                        .descending = op.descending});
}

}  // namespace oldflame::ops
