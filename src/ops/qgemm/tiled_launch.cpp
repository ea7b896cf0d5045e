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

kernels::DepthSplit split_depth(Context& context, Tiling tiling, const ColumnTiles& columns,
                                int64_t tiles, Spare spare) {
  const runtime::DeviceInfo& card = context.info();
  const int64_t places = int64_t{card.multiprocessors} *
                         kernels::resident_tiles(card.target, tiling.arithmetic, tiling.width);
  const int64_t most_pieces =
      std::min<int64_t>(spare.bytes / (4LL * kTileRows * tiling.width), Context::kTicketBytes / 4);
  // The host does not know how many routed tiles have work.
  const SplitPlan plan = columns.are_sorted()
                             ? SplitPlan()
                             : plan_split(tiles, columns.groups, places,
                                          context.tuning().matmul_split_overhead, most_pieces);
  return {.whole_tiles = static_cast<uint32_t>(tiles - plan.tiles),
          .tiles = Divisor::of(std::max<int64_t>(plan.tiles, 1)),
          .pieces = static_cast<uint32_t>(plan.pieces),
          .steps = static_cast<uint32_t>(plan.steps),
          .partials = spare.address,
          .tickets = context.tickets()};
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
  const char* name = is_wide(context, tiling) ? "qgemm" : "qgemm_narrow";
  int64_t row_tiles = 0;
  for (size_t i = 0; i < launch.products.size(); ++i) {
    const auto& [op, prepared, row_ranges] = *launch.products[i];
    p.products[i] = {product_of(op, row_tiles), prepared, row_ranges,
                     has_vector_rows(op.out) && (!op.addend || has_vector_rows(*op.addend)),
                     op.weights.type != launch.type};
    if (p.products[i].is_guest) name = "qgemm_mixed";
    row_tiles += divide_up(op.out.extent[0], kTileRows);
  }
  p.row_tiles = Divisor::of(row_tiles);

  Grid grid = qgemm_grid(first.weights, tiles, row_tiles, kTileRows, kernels::kQGemmThreads);
  p.split = split_depth(context, tiling, tiles, grid.blocks, spare);
  grid.blocks += (grid.blocks - p.split.whole_tiles) * (p.split.pieces - 1);
  context.launch({"qgemm", name, name_of(launch.type)}, grid, p);
}

}  // namespace

Tiling wide_tiling(const Context& context, DType weights) {
  const int target = context.info().target;
  const kernels::Arithmetic arithmetic = kernels::qgemm_arithmetic(target, weights);
  return {arithmetic, kernels::tile_columns(target, arithmetic)};
}

Tiling narrow_tiling(const Context& context, DType weights) {
  return {kernels::qgemm_arithmetic(context.info().target, weights), kernels::kNarrowColumns};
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
