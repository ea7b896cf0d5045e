#include "ops/windows.hpp"

#include <algorithm>
#include <cmath>
#include <span>

#include "kernels/params/windows.hpp"
#include "ops/launching.hpp"

namespace oldflame::ops {
namespace {

Refusal refuse_tensors(const Tensor& out, const Tensor& in) {
  if (auto no = refuse_unless_float("output", out)) return no;
  if (auto no = refuse_unless_float("input", in)) return no;
  if (in.elements() == 0) return refuse("input", in, "have elements");
  return refuse_if_too_many(std::max(out.elements(), in.elements()));
}

Refusal refuse_images(const Tensor& out, const Tensor& in) {
  if (!std::equal(in.extent.begin() + 2, in.extent.end(), out.extent.begin() + 2)) {
    return refuse("output", out, "differ only in its first two axes from " + describe(in));
  }
  return refuse_tensors(out, in);
}

Refusal refuse_windows(std::span<const Window> windows, const int64_t* places) {
  for (const Window& window : windows) {
    if (window.taps < 1 || window.step < 1 || window.dilation < 1 || window.padding < 0) {
      return "a window's taps, step and dilation must be positive, and its padding not negative";
    }
    const int64_t reach = *places++ * window.step + window.taps * window.dilation;
    if (auto no = refuse_if_too_many(std::max(reach, window.padding))) return no;
  }
  return {};
}

kernels::WindowParams params_of(const Tensor& out, const Tensor& in,
                                std::span<const Window> windows, const int64_t* places) {
  kernels::WindowParams p = {.out = make_operand(out),
                             .in = make_operand(in, in.extent, static_cast<int>(windows.size())),
                             .count = static_cast<uint32_t>(out.elements())};
  for (size_t axis = 0; axis < windows.size(); ++axis) {
    const Window& window = windows[axis];
    p.axes[axis] = {.taps = Divisor::of(window.taps),
                    .places = Divisor::of(places[axis]),
                    .step = static_cast<uint32_t>(window.step),
                    .dilation = static_cast<uint32_t>(window.dilation),
                    .padding = static_cast<uint32_t>(window.padding),
                    .extent = static_cast<uint32_t>(in.extent[axis]),
                    .stride = in.stride[axis]};
  }
  return p;
}

// A thread for each element, which reads `taps` of the input.
Grid grid_of_windows(const Tensor& out, double taps) {
  Grid grid = grid_of_items(out.elements(), 0);
  grid.instructions *= taps;
  grid.bytes *= taps;
  return grid;
}

kernels::ResizeParams::Axis axis_of(const Resize& op, int axis) {
  const int64_t from = op.in.extent[axis];
  const int64_t to = op.out.extent[axis];
  const int ends = op.align_corners && from > 1 && to > 1 ? 1 : 0;
  const float scale = static_cast<float>(to - ends) / static_cast<float>(from - ends);
  return {Divisor::of(to), static_cast<int32_t>(from), scale,
          op.filter == Filter::kSmoothedLinear ? std::max(1 / scale, 1.F) : 1, op.in.stride[axis]};
}

}  // namespace

Refusal refusal(const Patches& op) {
  if (auto no = refuse_windows(op.windows, &op.out.extent[1])) return no;
  const auto& [x, y, z] = op.windows;
  if (op.in.rank() > 5 || op.out.rank() > 5 || op.out.extent[4] != op.in.extent[4] ||
      op.out.extent[0] != x.taps * y.taps * z.taps * op.in.extent[3]) {
    return refuse("output", op.out, "have a row for each window on " + describe(op.in));
  }
  return refuse_tensors(op.out, op.in);
}

void run(Context& context, const Patches& op) {
  require("patches", refusal(op));
  if (op.out.elements() == 0) return;
  kernels::WindowParams p = params_of(op.out, op.in, op.windows, &op.out.extent[1]);
  p.channels = Divisor::of(op.in.extent[3]);
  context.launch({"windows", "patches"}, grid_of_windows(op.out, 1), p);
}

Refusal refusal(const Pool& op) {
  if (auto no = refuse_windows(op.windows, op.out.extent.data())) return no;
  return refuse_images(op.out, op.in);
}

void run(Context& context, const Pool& op) {
  require("pool", refusal(op));
  if (op.out.elements() == 0) return;
  kernels::WindowParams p = params_of(op.out, op.in, op.windows, op.out.extent.data());
  p.greatest = op.greatest;
  const auto taps = static_cast<double>(op.windows[0].taps * op.windows[1].taps);
  context.launch({"windows", "pool"}, grid_of_windows(op.out, taps), p);
}

Refusal refusal(const Resize& op) { return refuse_images(op.out, op.in); }

void run(Context& context, const Resize& op) {
  require("resize", refusal(op));
  if (op.out.elements() == 0) return;
  const int radius = op.filter == Filter::kCubic ? 2 : int{op.filter != Filter::kNearest};
  const kernels::ResizeParams p = {.out = make_operand(op.out),
                                   .in = make_operand(op.in, op.in.extent, 2),
                                   .x = axis_of(op, 0),
                                   .y = axis_of(op, 1),
                                   .count = static_cast<uint32_t>(op.out.elements()),
                                   .centre = op.align_corners ? 0 : 0.5F,
                                   .radius = radius};
  const double taps = (2.0 * radius * p.x.width + 1) * (2.0 * radius * p.y.width + 1);
  context.launch({"windows", "resize"}, grid_of_windows(op.out, taps), p);
}

}  // namespace oldflame::ops
