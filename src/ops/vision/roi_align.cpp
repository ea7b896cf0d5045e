#include "ops/vision/roi_align.hpp"

#include "kernels/vision/roi_align.hpp"
#include "ops/core/pixels.hpp"

namespace oldflame::ops {
namespace {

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
