#include "ops/vision/grid_sample.hpp"

#include <algorithm>
#include <cmath>

#include "kernels/common/atomics.hpp"
#include "ops/core/real_tensors.hpp"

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

Refusal refuse_unless_summable(std::string_view role, const Tensor& sums, const Tensor& like) {
  if (sums.type != DType::kF32 && sums.type != DType::kF64)
    return refuse(role, sums, "be F32 or F64");
  return refuse_shapes(like, {{role, sums}});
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

// Of a gradient in which a thread adds to so many pixels, in each of its channels.
Contention contention_of_sums(const Context& context, DType type, double pixels) {
  if (type != DType::kF64 || context.info().target >= kernels::kFirstWithDoubleAtomics) return {};
  return {.loops = pixels * kernels::kThreadChannels};
}

Refusal refuse_rois(const Tensor& out, const Tensor& in, const Rois& regions) {
  if (in.rank() > 4 || out.rank() > 4 || out.extent[2] != in.extent[2]) {
    return refuse("output", out, "have the channels of " + describe(in));
  }
  if (regions.corners.rank() > 2 || regions.corners.extent[0] != 4 ||
      regions.corners.extent[1] != out.extent[3] || regions.batches.elements() != out.extent[3] ||
      is_quantised(regions.batches.type)) {
    return refuse("corners", regions.corners,
                  "be four, with a batch, for each of " + describe(out));
  }
  if (in.extent[0] * in.extent[1] == 0) return refuse("input", in, "have pixels");
  if (regions.samples < 0 || regions.samples > 1024) return "a bin has at most 1024 samples a side";
  return refuse_types(in, {{"input", in}, {"output", out}, {"corners", regions.corners}});
}

void launch_roi_align(Context& context, const RoiAlign& op, bool gradient) {
  if (op.out.elements() == 0) return;
  const Rois& regions = op.regions;
  const Tensor out = as_volume(op.out, 2);
  const kernels::RoiAlignParams p = {
      .walk = walk_over(out),
      .out = image_of(out),
      .in = image_of(as_volume(op.in, 2)),
      .corners = make_operand(regions.corners, regions.corners.extent, 1),
      .batches = make_operand(regions.batches),
      .corner_stride = regions.corners.stride[0],
      .batch_count = op.in.extent[3],
      .scale = regions.scale,
      .samples = static_cast<int32_t>(regions.samples),
      .aligned = regions.aligned,
      .greatest = op.greatest};
  const auto samples = [&](int axis) {
    return regions.samples > 0 ? regions.samples : divide_up(op.in.extent[axis], out.extent[axis]);
  };
  const double taps = 4.0 * static_cast<double>(samples(0) * samples(1));
  Grid grid = grid_of_pixels(p.walk, taps);
  if (gradient) grid.contention = contention_of_sums(context, op.in.type, taps);
  const KernelForms forms = gradient ? KERNEL_FORMS("roi_align", "roi_align_backward")
                                     : KERNEL_FORMS("roi_align", "roi_align");
  context.launch(forms.choose(op.in.type), grid, p);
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

Refusal refusal(const RoiAlign& op) { return refuse_rois(op.out, op.in, op.regions); }

void run(Context& context, const RoiAlign& op) {
  require("RoI align", refusal(op));
  launch_roi_align(context, op, false);
}

Refusal refusal(const RoiAlignBackward& op) {
  if (auto no = refuse_unless_summable("input's gradient", op.in_gradient, op.in_gradient))
    return no;
  return refuse_rois(op.out_gradient, op.in_gradient, op.regions);
}

void run(Context& context, const RoiAlignBackward& op) {
  require("RoI align backward", refusal(op));
  launch_roi_align(context, {op.out_gradient, op.in_gradient, op.regions}, true);
}

}  // namespace oldflame::ops
