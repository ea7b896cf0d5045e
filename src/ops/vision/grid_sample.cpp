#include "ops/vision/grid_sample.hpp"

#include <algorithm>
#include <cmath>

#include "kernels/vision/grid_sample.hpp"
#include "ops/core/pixels.hpp"

namespace oldflame::ops {
namespace {

// [axes, x, y, (z,) batches] as a volume whose channels are the axes.
Tensor places_volume(Tensor places, int axes) {
  for (int axis = 0; axis < axes; ++axis) places = places.transposed(axis, axis + 1);
  return as_volume(places, axes);
}

Refusal refuse_grid(const Tensor& out, const Tensor& in, const SampleGrid& grid) {
  if (grid.axes != 2 && grid.axes != 3) return "a grid has two or three axes";
  if (auto no = refuse_images(in, grid.axes, {{"input", in}, {"output", out}})) return no;
  if (places_volume(grid.places, grid.axes).extent !=
      as_volume(out, grid.axes).slice(3, 0, grid.axes).extent) {
    return refuse("grid", grid.places, "have a place for each pixel of " + describe(out));
  }
  if (out.elements() > 0 && in.elements() == 0) return refuse("input", in, "have elements");
  return refuse_types(in, {{"grid", grid.places}});
}

kernels::GridSampleParams grid_params(const Tensor& out, const Tensor& in, const SampleGrid& grid) {
  return {.walk = walk_over(as_volume(out, grid.axes)),
          .out = image_of(as_volume(out, grid.axes)),
          .in = image_of(as_volume(in, grid.axes)),
          .places = image_of(places_volume(grid.places, grid.axes)),
          .axes = grid.axes,
          .filter = grid.filter,
          .beyond = grid.beyond,
          .align_corners = grid.align_corners};
}

double count_taps(const SampleGrid& grid) {
  return std::pow(std::max(2 * static_cast<int>(grid.filter), 1), grid.axes);
}

}  // namespace

Refusal refusal(const GridSample& op) { return refuse_grid(op.out, op.in, op.grid); }

void run(Context& context, const GridSample& op) {
  require("grid sample", refusal(op));
  if (op.out.elements() == 0) return;
  const auto p = grid_params(op.out, op.in, op.grid);
  context.launch(KERNEL_FORMS("grid_sample", "grid_sample").choose(op.in.type),
                 grid_of_pixels(p.walk, count_taps(op.grid)), p);
}

Refusal refusal(const GridSampleBackward& op) {
  if (auto no = refuse_grid(op.out_gradient, op.in, op.grid)) return no;
  if (op.in_gradient) {
    if (auto no = refuse_unless_summable("input's gradient", *op.in_gradient, op.in)) return no;
  }
  return refuse_unless_summable("grid's gradient", op.places_gradient, op.grid.places);
}

void run(Context& context, const GridSampleBackward& op) {
  require("grid sample backward", refusal(op));
  if (op.out_gradient.elements() == 0) return;
  auto p = grid_params(op.out_gradient, op.in, op.grid);
  if (op.in_gradient) p.in_gradient = image_of(as_volume(*op.in_gradient, p.axes));
  p.places_gradient = image_of(places_volume(op.places_gradient, p.axes));
  Grid grid = grid_of_pixels(p.walk, 4 * count_taps(op.grid));
  // The grid's own gradient counts as one more pixel.
  grid.contention = contention_of_sums(context, op.in.type, count_taps(op.grid) + 1);
  context.launch(KERNEL_FORMS("grid_sample", "grid_sample_backward").choose(op.in.type), grid, p);
}

}  // namespace oldflame::ops
