// Pooling in two and three dimensions, from which PyTorch makes that in one.
#include <ATen/native/Pool.h>
#include <ATen/ops/adaptive_max_pool2d_backward_meta.h>
#include <ATen/ops/adaptive_max_pool2d_meta.h>
#include <ATen/ops/adaptive_max_pool3d_backward_meta.h>
#include <ATen/ops/adaptive_max_pool3d_meta.h>
#include <ATen/ops/avg_pool2d_backward_meta.h>
#include <ATen/ops/avg_pool2d_meta.h>
#include <ATen/ops/avg_pool3d_backward_meta.h>
#include <ATen/ops/avg_pool3d_meta.h>
#include <ATen/ops/max_pool2d_with_indices_backward_meta.h>
#include <ATen/ops/max_pool2d_with_indices_meta.h>

#include "ops/pool/pool.hpp"
#include "torch/layers.hpp"
#include "torch/shaped.hpp"

namespace oldflame::pytorch::layers {
namespace {

// Each list has one number for all axes, or one for each.
ops::PoolWindows sliding(int axes, IntArrayRef taps, IntArrayRef step, IntArrayRef padding,
                         IntArrayRef dilation) {
  const auto at_axis = [&](const char* name, IntArrayRef list, int axis) {
    TORCH_CHECK(list.size() == 1 || std::ssize(list) == axes, name,
                " must either be a single int, or a tuple of ", axes, " ints");
    return list[list.size() == 1 ? 0 : axes - 1 - axis];
  };
  ops::PoolWindows shape = {.axes = axes};
  for (int axis = 0; axis < axes; ++axis) {
    shape.padding_after.at(axis) = at_axis("padding", padding, axis);
    shape.windows.at(axis) = {at_axis("kernel_size", taps, axis),
                              at_axis("stride", step.empty() ? taps : step, axis),
                              shape.padding_after.at(axis), at_axis("dilation", dilation, axis)};
  }
  return shape;
}

ops::PoolWindows averaging(int axes, IntArrayRef taps, IntArrayRef step, IntArrayRef padding,
                           bool count_padding, std::optional<int64_t> divisor) {
  ops::PoolWindows shape = sliding(axes, taps, step, padding, 1);
  shape.count_padding = count_padding;
  shape.divisor = divisor.value_or(0);
  return shape;
}

void pool_greatest(const Tensor& self, const ops::PoolWindows& shape, const Tensor& out,
                   const Tensor& indices) {
  // A double holds every integer of up to 32 bits.
  if (c10::isIntegralType(self.scalar_type(), false) && self.element_size() <= 4) {
    const Tensor real = at::empty_like(out, at::kDouble);
    pool_greatest(self.to(at::kDouble), shape, real, indices);
    out.copy_(real);
    return;
  }
  run(ops::Pool{
      .out = view_of(out), .in = view_of(self), .shape = shape, .indices = view_of(indices)});
}

void pool_backward(const Tensor& gradient, const ops::PoolWindows& shape, const Optional& indices,
                   const Tensor& out) {
  check_same_type("grad_output", gradient, out);
  run(ops::PoolBackward{view_of(out), view_of(gradient), shape, view_if_given(indices)});
}

void max_pool2d(const Tensor& self, IntArrayRef taps, IntArrayRef step, IntArrayRef padding,
                IntArrayRef dilation, bool ceil_mode, const Tensor& out, const Tensor& indices) {
  Shaped<at::meta::structured_max_pool2d_with_indices>(out, indices)
      .meta(self, taps, step, padding, dilation, ceil_mode);
  pool_greatest(self, sliding(2, taps, step, padding, dilation), out, indices);
}

void max_pool2d_backward(const Tensor& gradient, const Tensor& self, IntArrayRef taps,
                         IntArrayRef step, IntArrayRef padding, IntArrayRef dilation,
                         bool ceil_mode, const Tensor& indices, const Tensor& out) {
  Shaped<at::meta::structured_max_pool2d_with_indices_backward>(out).meta(
      gradient, self, taps, step, padding, dilation, ceil_mode, indices);
  pool_backward(gradient, sliding(2, taps, step, padding, dilation), indices, out);
}

void check_image(const Tensor& self, int axes) {
  TORCH_CHECK(self.dim() == axes + 1 || self.dim() == axes + 2, "Expected ", axes + 1, "D or ",
              axes + 2, "D tensor, but got ", self.sizes());
  for (int axis = 1; axis <= axes; ++axis) {
    TORCH_CHECK(
        self.size(-axis) > 0,
        "Expected input to have non-zero size for non-batch dimensions, but input has sizes ",
        self.sizes());
  }
}

// Of the layout of `like`, with other last sizes.
Tensor empty_image(const Tensor& like, IntArrayRef last) {
  at::DimVector sizes(like.sizes());
  std::ranges::copy(last, sizes.end() - std::ssize(last));
  const bool batched = sizes.size() == last.size() + 2;
  return at::empty(sizes, like.options(),
                   batched ? like.suggest_memory_format() : at::MemoryFormat::Contiguous);
}

Pair max_pool3d(const Tensor& self, IntArrayRef taps, IntArrayRef step, IntArrayRef padding,
                IntArrayRef dilation, bool ceil_mode) {
  const ops::PoolWindows shape = sliding(3, taps, step, padding, dilation);
  check_image(self, 3);
  TORCH_CHECK(
      self.size(-4) > 0,
      "Expected input's non-batch dimensions to have positive length, but input has a shape of ",
      self.sizes());
  std::array<int64_t, 3> places{};
  for (int axis = 0; axis < 3; ++axis) {
    const ops::Window& window = shape.windows.at(axis);
    TORCH_CHECK(std::min({window.taps, window.step, window.dilation}) > 0,
                "kernel size, stride and dilation should be greater than zero");
    TORCH_CHECK(window.padding <= window.taps / 2,
                "pad should be smaller than or equal to half of kernel size");
    places.at(2 - axis) = at::native::pooling_output_shape(
        self.size(-1 - axis), window.taps, window.padding, window.step, window.dilation, ceil_mode);
  }
  TORCH_CHECK(std::ranges::min(places) > 0, "Given input size: ", self.sizes(),
              ". Calculated output size: ", IntArrayRef(places), ". Output size is too small");
  const Tensor out = empty_image(self, places);
  const Tensor indices = at::empty_like(out, at::kLong);
  pool_greatest(self, shape, out, indices);
  return {out, indices};
}

Tensor max_pool3d_backward(const Tensor& gradient, const Tensor& self, IntArrayRef taps,
                           IntArrayRef step, IntArrayRef padding, IntArrayRef dilation,
                           bool /*ceil_mode*/, const Tensor& indices) {
  check_image(self, 3);
  Tensor out = empty_image(self, self.sizes().slice(self.dim() - 3));
  pool_backward(gradient, sliding(3, taps, step, padding, dilation), indices, out);
  return out;
}

template <typename Meta, int kAxes>
void mean_pool(const Tensor& self, IntArrayRef taps, IntArrayRef step, IntArrayRef padding,
               bool ceil_mode, bool count_padding, std::optional<int64_t> divisor,
               const Tensor& out) {
  Shaped<Meta>(out).meta(self, taps, step, padding, ceil_mode, count_padding, divisor);
  run(ops::Pool{view_of(out), view_of(self), ops::PoolKind::kMean,
                averaging(kAxes, taps, step, padding, count_padding, divisor)});
}

template <typename Meta, int kAxes>
void mean_pool_backward(const Tensor& gradient, const Tensor& self, IntArrayRef taps,
                        IntArrayRef step, IntArrayRef padding, bool ceil_mode, bool count_padding,
                        std::optional<int64_t> divisor, const Tensor& out) {
  Shaped<Meta>(out).meta(gradient, self, taps, step, padding, ceil_mode, count_padding, divisor);
  pool_backward(gradient, averaging(kAxes, taps, step, padding, count_padding, divisor), {}, out);
}

template <typename Meta, int kAxes>
void adaptive_max(const Tensor& self, IntArrayRef places, const Tensor& out,
                  const Tensor& indices) {
  Shaped<Meta>(out, indices).meta(self, places);
  pool_greatest(self, {.axes = kAxes, .adaptive = true}, out, indices);
}

template <typename Meta, int kAxes>
void adaptive_max_backward(const Tensor& gradient, const Tensor& self, const Tensor& indices,
                           const Tensor& out) {
  Shaped<Meta>(out).meta(gradient, self, indices);
  pool_backward(gradient, {.axes = kAxes, .adaptive = true}, indices, out);
}

template <int kAxes>
Tensor adaptive_mean(const Tensor& self, IntArrayRef places) {
  TORCH_CHECK(places.size() == kAxes, "adaptive_avg_pool: output_size must be ", kAxes);
  check_image(self, kAxes);
  Tensor out = empty_image(self, places);
  run(ops::Pool{
      view_of(out), view_of(self), ops::PoolKind::kMean, {.axes = kAxes, .adaptive = true}});
  return out;
}

template <int kAxes>
Tensor adaptive_mean_backward(const Tensor& gradient, const Tensor& self) {
  check_image(self, kAxes);
  Tensor out = empty_image(self, self.sizes().slice(self.dim() - kAxes));
  pool_backward(gradient, {.axes = kAxes, .adaptive = true}, {}, out);
  return out;
}

Tensor unpool(const Tensor& self, const Tensor& indices, IntArrayRef places, int axes) {
  TORCH_CHECK(indices.scalar_type() == at::kLong,
              "elements in indices should be type int64 but got: ", indices.scalar_type());
  TORCH_CHECK(std::ssize(places) == axes, "There should be exactly ", axes,
              " elements in output_size, but got ", places.size(), " elements.");
  check_image(self, axes);
  TORCH_CHECK(self.sizes() == indices.sizes(),
              "Expected shape of indices to be same as that of the input tensor (", self.sizes(),
              ") but got indices tensor with shape: ", indices.sizes());
  Tensor out = empty_image(self, places).zero_();
  out.flatten(-axes).scatter_(-1, indices.flatten(-axes), self.flatten(-axes));
  return out;
}

OLDFLAME_REGISTER(pooling) {
  using namespace at::meta;
  native("aten::max_pool2d_with_indices.out", max_pool2d);
  native("aten::max_pool2d_with_indices_backward.grad_input", max_pool2d_backward);
  native("aten::max_pool3d_with_indices", max_pool3d, "out");
  native("aten::max_pool3d_with_indices_backward", max_pool3d_backward, "grad_input");

  native("aten::avg_pool2d.out", mean_pool<structured_avg_pool2d, 2>);
  native("aten::avg_pool3d.out", mean_pool<structured_avg_pool3d, 3>);
  native("aten::avg_pool2d_backward.grad_input",
         mean_pool_backward<structured_avg_pool2d_backward, 2>);
  native("aten::avg_pool3d_backward.grad_input",
         mean_pool_backward<structured_avg_pool3d_backward, 3>);

  native("aten::adaptive_max_pool2d.out", adaptive_max<structured_adaptive_max_pool2d, 2>);
  native("aten::adaptive_max_pool3d.out", adaptive_max<structured_adaptive_max_pool3d, 3>);
  native("aten::adaptive_max_pool2d_backward.grad_input",
         adaptive_max_backward<structured_adaptive_max_pool2d_backward, 2>);
  native("aten::adaptive_max_pool3d_backward.grad_input",
         adaptive_max_backward<structured_adaptive_max_pool3d_backward, 3>);
  native("aten::_adaptive_avg_pool2d", adaptive_mean<2>);
  native("aten::_adaptive_avg_pool3d", adaptive_mean<3>);
  native("aten::_adaptive_avg_pool2d_backward", adaptive_mean_backward<2>);
  native("aten::_adaptive_avg_pool3d_backward", adaptive_mean_backward<3>);
  out_from("aten::adaptive_avg_pool2d.out", "aten::_adaptive_avg_pool2d");
  out_from("aten::adaptive_avg_pool3d.out", "aten::_adaptive_avg_pool3d");
  out_from("aten::adaptive_avg_pool3d_backward.grad_input", "aten::_adaptive_avg_pool3d_backward");

  native("aten::max_unpool2d", [](const Tensor& self, const Tensor& indices, IntArrayRef places) {
    return unpool(self, indices, places, 2);
  });
  native("aten::max_unpool3d",
         [](const Tensor& self, const Tensor& indices, IntArrayRef places, IntArrayRef /*step*/,
            IntArrayRef /*padding*/) { return unpool(self, indices, places, 3); });
  out_from("aten::max_unpool2d.out", "aten::max_unpool2d");
  out_from("aten::max_unpool3d.out", "aten::max_unpool3d");
}

}  // namespace
}  // namespace oldflame::pytorch::layers
