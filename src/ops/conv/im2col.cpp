#include "ops/conv/im2col.hpp"

#include <algorithm>
#include <span>

#include "kernels/conv/im2col.hpp"
#include "ops/core/launching.hpp"

namespace oldflame::ops {
namespace {

Refusal refuse_tensors(const Tensor& out, const Tensor& in) {
  if (auto no = refuse_unless_float("output", out)) return no;
  if (auto no = refuse_unless_float("input", in)) return no;
  if (in.elements() == 0) return refuse("input", in, "have elements");
  return refuse_if_too_many(std::max(out.elements(), in.elements()));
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

kernels::Im2colParams params_of(const Tensor& out, const Tensor& in,
                                std::span<const Window> windows, const int64_t* places) {
  kernels::Im2colParams p = {.out = make_operand(out),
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

}  // namespace

Refusal refusal(const Im2col& op) {
  if (auto no = refuse_windows(op.windows, &op.out.extent[1])) return no;
  const auto& [x, y, z] = op.windows;
  if (op.in.rank() > 5 || op.out.rank() > 5 || op.out.extent[4] != op.in.extent[4] ||
      op.out.extent[0] != x.taps * y.taps * z.taps * op.in.extent[3]) {
    return refuse("output", op.out, "have a row for each window on " + describe(op.in));
  }
  return refuse_tensors(op.out, op.in);
}

void run(Context& context, const Im2col& op) {
  require("im2col", refusal(op));
  if (op.out.elements() == 0) return;
  kernels::Im2colParams p = params_of(op.out, op.in, op.windows, &op.out.extent[1]);
  p.channels = Divisor::of(op.in.extent[3]);
  context.launch({"im2col", "im2col"}, grid_of_items(op.out.elements(), 0), p);
}

}  // namespace oldflame::ops
