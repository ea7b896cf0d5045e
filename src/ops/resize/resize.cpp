#include "ops/resize/resize.hpp"

#include <cmath>

#include "kernels/resize/resize_upsample.hpp"
#include "ops/core/pixels.hpp"

namespace oldflame::ops {
namespace {

Refusal refuse_resampling(const Tensor& out, const Tensor& in, const Resampling& resampling) {
  if (auto no = refuse_images(in, resampling.axes, {{"input", in}, {"output", out}})) {
    return no;
  }
  if (out.elements() > 0 && in.elements() == 0) return refuse("input", in, "have elements");
  for (const PixelMap& map : resampling.maps) {
    if (!(map.stretch >= 1 && map.stretch < 0x1p24)) return "a filter's stretch must be 1 to 2^24";
  }
  return {};
}

template <typename T>
void launch_resampling(Context& context, const Resize& op, bool gradient) {
  const Resampling& how = op.resampling;
  Tensor out = as_volume(op.out, how.axes);
  Tensor in = as_volume(op.in, how.axes);
  merge_batches({&out, &in});
  kernels::ResizeParams<T> p = {.walk = walk_over(gradient ? in : out),
                                .out = image_of(out),
                                .in = image_of(in),
                                .cubic_slope = static_cast<T>(how.cubic_slope),
                                .outside = static_cast<T>(op.outside.value_or(0)),
                                .filter = how.filter,
                                .rounding = how.rounding,
                                .exclude_outside = how.exclude_outside,
                                .fill_outside = op.outside.has_value()};
  double taps = 1;
  for (int axis = 0; axis < kernels::kImageAxes; ++axis) {
    const PixelMap map = axis < how.axes ? how.maps.at(axis) : PixelMap();
    const double back = map.over / map.times;
    const bool unit = back == 1 && map.before + map.after == 0 && map.stretch == 1 &&
                      out.extent[axis] == in.extent[axis];
    p.axes[axis] = {static_cast<T>(map.before),
                    static_cast<T>(map.times),
                    static_cast<T>(map.over),
                    static_cast<T>(map.after),
                    static_cast<T>(map.stretch),
                    static_cast<T>(1 / map.stretch),
                    static_cast<T>(std::isfinite(back) && back > 0 ? back : 0),
                    unit};
    if (unit) continue;
    taps *= 2 * static_cast<int>(how.filter) * map.stretch + 1;
    if (gradient) taps *= static_cast<double>(divide_up(out.extent[axis], in.extent[axis]));
  }
  const KernelForms forms = gradient ? KERNEL_FORMS("resize_upsample", "resize_backward")
                                     : KERNEL_FORMS("resize_upsample", "resize");
  context.launch(forms.choose(in.type), grid_of_pixels(p.walk, taps), p);
}

void resample(Context& context, const Resize& op, bool gradient) {
  if (op.out.elements() == 0) return;
  if (op.in.type == DType::kF64) return launch_resampling<double>(context, op, gradient);
  launch_resampling<float>(context, op, gradient);
}

}  // namespace

Refusal refusal(const Resize& op) { return refuse_resampling(op.out, op.in, op.resampling); }

void run(Context& context, const Resize& op) {
  require("resize", refusal(op));
  resample(context, op, false);
}

Refusal refusal(const ResizeBackward& op) {
  if (op.out_gradient.elements() == 0 && op.in_gradient.elements() > 0) {
    return refuse("output's gradient", op.out_gradient, "have elements");
  }
  for (const PixelMap& map : op.resampling.maps) {
    if (map.times * map.over < 0) return "a mirrored image has no gradient here";
  }
  return refuse_resampling(op.out_gradient, op.in_gradient, op.resampling);
}

void run(Context& context, const ResizeBackward& op) {
  require("resize backward", refusal(op));
  resample(context, {op.out_gradient, op.in_gradient, op.resampling}, true);
}

}  // namespace oldflame::ops
