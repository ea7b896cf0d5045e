#include "ops/qgemm/tiled_launch.hpp"

#include <algorithm>
#include <vector>

namespace oldflame::ops {
namespace {

using kernels::kGuestType;
using kernels::kTileRows;

bool is_wide(const Context& context, Tiling tiling) {
  return tiling.width == kernels::tile_columns(context.info().target, tiling.arithmetic);
}

const char* kernel_name(const Context& context, Tiling tiling, bool has_guest) {
  const bool fp64 = kernels::is_fp64(tiling.arithmetic);
  if (has_guest) return fp64 ? "qgemm_mixed_fp64" : "qgemm_mixed";
  if (is_wide(context, tiling)) return fp64 ? "qgemm_fp64" : "qgemm";
  return fp64 ? "qgemm_narrow_fp64" : "qgemm_narrow";
}

// A K80 runs sm_35's code with twice the registers, and 112 KiB of shared memory.
int resident_tiles(const runtime::DeviceInfo& card, Tiling tiling) {
  if (card.capability == 37 && card.target == 35) return 4;
  return kernels::resident_tiles(card.target, tiling.arithmetic, tiling.width);
}

// All of the module's type, or guests.
struct Launch {
  DType type;
  std::vector<const TiledProduct*> products;
};

std::vector<Launch> merge(const Context& context, std::span<const TiledProduct> products,
                          Tiling tiling) {
  std::vector<Launch> launches;
  for (const TiledProduct& product : products) {
    const DType type = product.op.weights.type;
    auto launch = std::ranges::find_if(launches, [&](const Launch& other) {
      return other.products.size() < kernels::kMaxProducts &&
             can_merge(context, tiling, other.type, type);
    });
    if (launch == launches.end()) launch = launches.insert(launch, {type, {}});
    if (type != kGuestType) launch->type = type;
    launch->products.push_back(&product);
  }
  return launches;
}

void run_launch(Context& context, const Launch& launch, Tiling tiling, const ColumnTiles& tiles,
                DevicePtr column_factors, Spare spare) {
  const QGemm& first = launch.products.front()->op;
  kernels::QGemmParams p = {
      .routing = tiles.routing,
      .column_factors = column_factors,
      .columns = static_cast<uint32_t>(first.out.extent[1]),
      .depth = static_cast<uint32_t>(first.in.extent[0]),
      .column_tiles = Divisor::of(tiles.in_batch),
      .batches_per_weights = Divisor::of(divide_up(first.in.extent[2], first.weights.extent[2]))};
  int64_t row_tiles = 0;
  for (size_t i = 0; i < launch.products.size(); ++i) {
    const auto& [op, prepared, row_ranges] = *launch.products[i];
    p.products[i] = {product_of(op, row_tiles), prepared, row_ranges,
                     has_vector_rows(op.out) && (!op.addend || has_vector_rows(*op.addend)),
                     op.weights.type != launch.type};
    row_tiles += divide_up(op.out.extent[0], kTileRows);
  }
  p.row_tiles = Divisor::of(row_tiles);

  Grid grid = qgemm_grid(first.weights, tiles, row_tiles, kTileRows, kernels::kQGemmThreads);
  p.split = split_depth(context, tiling, tiles, grid, spare);
  // A GeForce has 8 FP64 lanes, and takes 6 times as long if `tune` tries them.
  if (kernels::is_fp64(tiling.arithmetic) && !has_fast_fp64(context.info())) grid.instructions *= 6;
  const char* name = kernel_name(context, tiling,
                                 std::ranges::any_of(p.products, &kernels::TiledProduct::is_guest));
  context.launch({"qgemm", name, name_of(launch.type)}, grid, p);
}

}  // namespace

Tiling wide_tiling(const Context& context, DType weights) {
  const int target = context.info().target;
  kernels::Arithmetic arithmetic = kernels::qgemm_arithmetic(target, weights);
  if (target == kernels::kFp64Target && is_quantised(weights)) {
    const kernels::Arithmetic fp64 = kernels::fp64_arithmetic(weights);
    const int bits = fp64 == kernels::Arithmetic::kFp64Triples ? 6 : 8;
    if (bits <= context.tuning().matmul_fp64_bits) arithmetic = fp64;
  }
  return {arithmetic, kernels::tile_columns(target, arithmetic)};
}

Tiling narrow_tiling(const Context& context, DType weights) {
  return {wide_tiling(context, weights).arithmetic, kernels::kNarrowColumns};
}

Tiling choose_tiling(const Context& context, DType weights, int64_t columns) {
  const Tiling wide = wide_tiling(context, weights);
  const Tiling narrow = narrow_tiling(context, weights);
  const int64_t percent = 100 + context.tuning().matmul_narrow_overhead;
  return round_up(columns, narrow.width) * percent < round_up(columns, wide.width) * 100 ? narrow
                                                                                         : wide;
}

bool can_merge(const Context& context, Tiling tiling, DType a, DType b) {
  if (a == b) return true;
  if (a == kGuestType) std::swap(a, b);
  return b == kGuestType && kernels::takes_guests(context.info().target, a) &&
         is_wide(context, tiling);
}

void launch_tiles(Context& context, std::span<const TiledProduct> products, Tiling tiling,
                  const ColumnTiles& tiles, DevicePtr column_factors, Spare spare) {
  for (const Launch& launch : merge(context, products, tiling)) {
    run_launch(context, launch, tiling, tiles, column_factors, spare);
  }
}

kernels::DepthSplit split_depth(Context& context, Tiling tiling, const ColumnTiles& columns,
                                Grid& grid, Spare spare) {
  const int64_t tiles = grid.blocks;
  const runtime::DeviceInfo& card = context.info();
  const int64_t places = int64_t{card.multiprocessors} * resident_tiles(card, tiling);
  const int64_t most_pieces =
      std::min<int64_t>(spare.bytes / (4LL * kTileRows * tiling.width), Context::kTicketBytes / 4);
  // The host does not know how many routed tiles have work.
  const SplitPlan plan = columns.are_sorted()
                             ? SplitPlan()
                             : plan_split(tiles, columns.groups, places,
                                          context.tuning().matmul_split_overhead, most_pieces);
  grid.blocks += plan.tiles * (plan.pieces - 1);
  return {.whole_tiles = static_cast<uint32_t>(tiles - plan.tiles),
          .tiles = Divisor::of(std::max<int64_t>(plan.tiles, 1)),
          .pieces = static_cast<uint32_t>(plan.pieces),
          .steps = static_cast<uint32_t>(plan.steps),
          .partials = spare.address,
          .tickets = context.tickets()};
}

SplitPlan plan_split(int64_t tiles, int64_t steps, int64_t places, int64_t overhead,
                     int64_t most_pieces) {
  const int64_t cut = tiles % places;
  if (cut == 0) return {};
  SplitPlan best;
  int64_t least = 4 * steps;  // in quarters of a step
  // `even` pieces of each tile start at once, and the short last ones queue for the other places.
  const auto consider = [&](int64_t even, int64_t queue) {
    const int64_t length =
        queue == 0 ? divide_up(steps, even) : divide_up(steps * queue, even * queue + 1);
    const int64_t pieces = divide_up(steps, length);
    const int64_t time = 4 * length + overhead * (pieces + 2);
    if (pieces == 1 || cut * pieces > most_pieces || time >= least) return;
    least = time;
    best = {cut, pieces, length};
  };
  constexpr int64_t kMostEvenPieces = 16;
  const int64_t even = std::min(places / cut, kMostEvenPieces);
  for (int64_t count = 2; count <= even; ++count) consider(count, 0);
  if (even * cut < places) consider(even, divide_up(cut, places - even * cut));
  return best;
}

}  // namespace oldflame::ops
