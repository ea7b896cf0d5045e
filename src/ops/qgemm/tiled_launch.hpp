// Launching the tiled GEMM kernel on activations that are already prepared.
#pragma once

#include <span>

#include "kernels/qgemm/qgemm.hpp"
#include "ops/qgemm/qgemm_launch.hpp"

namespace oldflame::ops {

// One variant of the kernel.
struct Tiling {
  bool operator==(const Tiling&) const = default;

  kernels::Arithmetic arithmetic;
  int width;
};

Tiling wide_tiling(const Context& context, DType weights);
// Of kernels::kNarrowColumns. On sm_30 that is the wide one too.
Tiling narrow_tiling(const Context& context, DType weights);
// The faster of the two for so many columns of each matrix.
Tiling choose_tiling(const Context& context, DType weights, int64_t columns);

// With routed tiles, the addend is a bias: [rows, experts].
struct TiledProduct {
  QGemm op;
  DevicePtr prepared;
  DevicePtr row_ranges;  // if the arithmetic scales rows
};

// Scratch memory that a launch may use for the pieces of cut tiles. With none, none is cut.
struct Spare {
  DevicePtr address = 0;
  int64_t bytes = 0;
};

// Whether one launch takes weights of both types.
bool can_merge(const Context& context, Tiling tiling, DType a, DType b);

// Products of the same input and tiling, in as few launches as their types and number allow. No
// product reads what another writes.
void launch_tiles(Context& context, std::span<const TiledProduct> products, Tiling tiling,
                  const ColumnTiles& tiles, DevicePtr column_factors, Spare spare);

// For a grid with a block for each tile, to which it adds the blocks of the further pieces.
kernels::DepthSplit split_depth(Context& context, Tiling tiling, const ColumnTiles& columns,
                                Grid& grid, Spare spare);

// How the tiles that do not fill a last wave are cut along the depth.
struct SplitPlan {
  int64_t tiles = 0;  // that are cut
  int64_t pieces = 1;
  int64_t steps = 0;  // of each piece but the last
};

// For `tiles` of `steps` each, on a card that runs `places` blocks at once. `overhead` is what
// cutting in two costs, in steps. There is room for `most_pieces` in all.
SplitPlan plan_split(int64_t tiles, int64_t steps, int64_t places, int64_t overhead,
                     int64_t most_pieces);

}  // namespace oldflame::ops
