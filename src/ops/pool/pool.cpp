#include "ops/pool/pool.hpp"

#include <algorithm>

#include "kernels/pool/max_pool_avg_pool.hpp"
#include "ops/core/pixels.hpp"

namespace oldflame::ops {
namespace {

Refusal refuse_pooling(const Tensor& out, const Tensor& in, const PoolWindows& shape,
                       const std::optional<Tensor>& indices) {
  if (auto no = refuse_images(in, shape.axes, {{"input", in}, {"output", out}})) return no;
  if (indices) {
    if (indices->type != DType::kI64 || indices->extent != out.extent) {
      return refuse("indices", *indices, "be I64 with the shape of " + describe(out));
    }
    if (auto no = refuse_span(*indices)) return no;
  }
  if (out.elements() > 0 && in.elements() == 0) return refuse("input", in, "have elements");
  for (int axis = 0; axis < shape.axes; ++axis) {
    const Window& window = shape.windows.at(axis);
    const int64_t after = shape.padding_after.at(axis);
    if (std::min({window.taps, window.step, window.dilation}) < 1 ||
        std::min(window.padding, after) < 0) {
      return "a window's taps, step and dilation must be positive, and its padding not negative";
    }
    const int64_t most =
        std::max({window.taps, window.step, window.dilation, window.padding, after});
    if (auto no = refuse_if_too_many(most)) return no;
    const int64_t places = out.extent[axis] + 1;
    const int64_t reach = shape.adaptive ? places * (in.extent[axis] + 1)
                                         : places * window.step + window.taps * window.dilation +
                                               in.extent[axis] + window.padding + after;
    if (auto no = refuse_if_too_many(reach)) return no;
  }
  return {};
}

// The tensors as volumes, and the parameters that pooling and its gradient share.
struct PoolJob {
  PoolJob(const Tensor& pooled, const Tensor& whole, const PoolWindows& shape,
          const std::optional<Tensor>& winners)
      : out(as_volume(pooled, shape.axes)), in(as_volume(whole, shape.axes)) {
    Tensor indices = winners ? as_volume(*winners, shape.axes) : out;
    merge_batches({&out, &in, &indices});
    p = {.out = image_of(out),
         .in = image_of(in),
         .indices = winners ? image_of(indices) : Image{},
         .divisor = static_cast<double>(shape.divisor),
         .adaptive = shape.adaptive,
         .count_padding = shape.count_padding};
    uint32_t numbering = 1;
    for (int axis = 0; axis < kernels::kImageAxes; ++axis) {
      const bool slides = axis < shape.axes && !shape.adaptive;
      const Window window = slides ? shape.windows.at(axis) : Window();
      const int64_t extent = in.extent[axis];
      const int64_t places = std::max<int64_t>(out.extent[axis], 1);
      p.axes[axis] = {
          .step = Divisor::of(window.step),
          .dilation = Divisor::of(window.dilation),
          .places = Divisor::of(places),
          .extent = Divisor::of(extent),
          .span = static_cast<int32_t>((window.taps - 1) * window.dilation + 1),
          .padding = static_cast<int32_t>(window.padding),
          .padded_end = static_cast<int32_t>(extent + shape.padding_after.at(axis)),
          .numbering = numbering,
          .unit = places == extent && window.taps * window.step == 1 && window.padding == 0};
      numbering *= extent;
      taps *= static_cast<double>(shape.adaptive ? divide_up(extent, places) + 1
                                                 : std::min(window.taps, extent));
      covering *= static_cast<double>(shape.adaptive ? divide_up(places, extent) + 1
                                                     : divide_up(p.axes[axis].span, window.step));
    }
  }

  Tensor out, in;
  kernels::PoolParams p;
  double taps = 1;      // elements in a window
  double covering = 1;  // windows over an element
};

}  // namespace

Refusal refusal(const Pool& op) {
  if (op.indices && op.kind != PoolKind::kMax) return "only the greatest element has an index";
  if (op.kind == PoolKind::kLpNorm && !(op.power > 0)) return "the power must be positive";
  return refuse_pooling(op.out, op.in, op.shape, op.indices);
}

void run(Context& context, const Pool& op) {
  require("pool", refusal(op));
  if (op.out.elements() == 0) return;
  PoolJob job(op.out, op.in, op.shape, op.indices);
  auto& p = job.p;
  const Extents& n = job.in.extent;
  if (op.numbering != Numbering::kInChannel) p.channel_numbering = n[0] * n[1] * n[2];
  if (op.numbering == Numbering::kTransposed) {
    p.axes[0].numbering = n[1] * n[2];
    p.axes[1].numbering = n[2];
    p.axes[2].numbering = 1;
  }
  p.power = op.power;
  const bool powers = op.kind == PoolKind::kLpNorm;
  p.walk = powers ? walk_over(job.out, 1) : walk_over(job.out);
  const KernelForms forms = powers ? KERNEL_FORMS("max_pool_avg_pool", "lp_pool")
                            : op.kind == PoolKind::kMean
                                ? KERNEL_FORMS("max_pool_avg_pool", "avg_pool")
                                : KERNEL_FORMS("max_pool_avg_pool", "max_pool");
  context.launch(forms.choose(op.in.type), grid_of_pixels(p.walk, job.taps), p);
}

Refusal refusal(const PoolBackward& op) {
  const auto is_dilated = [](const Window& window) { return window.dilation != 1; };
  if (!op.indices && std::ranges::any_of(op.shape.windows, is_dilated)) {
    return "the mean of a dilated window has no gradient here";
  }
  if (op.out_gradient.elements() == 0 && op.in_gradient.elements() > 0) {
    return refuse("output's gradient", op.out_gradient, "have elements");
  }
  return refuse_pooling(op.out_gradient, op.in_gradient, op.shape, op.indices);
}

void run(Context& context, const PoolBackward& op) {
  require("pool backward", refusal(op));
  if (op.in_gradient.elements() == 0) return;
  PoolJob job(op.out_gradient, op.in_gradient, op.shape, op.indices);
  job.p.walk = walk_over(job.in);
  context.launch(KERNEL_FORMS("max_pool_avg_pool", "pool_backward").choose(op.in_gradient.type),
                 grid_of_pixels(job.p.walk, job.covering), job.p);
}

}  // namespace oldflame::ops
