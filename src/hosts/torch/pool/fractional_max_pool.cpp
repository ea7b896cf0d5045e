// Fractional max pooling: the greatest of every window, from which the chosen ones are gathered.
#include <ATen/ops/fractional_max_pool2d_meta.h>
#include <ATen/ops/fractional_max_pool3d_meta.h>

#include "torch/layers.hpp"
#include "torch/shaped.hpp"

namespace oldflame::pytorch::layers {
namespace {

// Where each of `count` windows starts, from 0 to `last`. `samples` is [batches, channels, 1].
Tensor window_starts(const Tensor& samples, int64_t count, int64_t last) {
  const double step =
      static_cast<double>(last) / static_cast<double>(std::max<int64_t>(count - 1, 1));
  Tensor starts = ((at::arange(count, samples.options()) + samples) * step).to(at::kLong) -
                  (samples * step).to(at::kLong);
  starts.select(2, count - 1).fill_(last);
  return starts;
}

template <typename Meta, int kAxes>
void fractional_pool(const Tensor& self, IntArrayRef taps, IntArrayRef places,
                     const Tensor& samples, const Tensor& out, const Tensor& indices) {
  Shaped<Meta>(out, indices).meta(self, taps, places, samples);
  if (out.numel() == 0) return;
  const Tensor in = self.dim() == kAxes + 2 ? self : self.unsqueeze(0);
  check_same_type("_random_samples", samples, self);
  TORCH_CHECK(samples.dim() == 3 && samples.size(0) >= in.size(0) &&
                  samples.size(1) == in.size(1) && samples.size(2) == kAxes,
              "Expect _random_samples to be [batches, channels, ", kAxes, "], but got ",
              samples.sizes());
  const auto [greatest, winners] = kAxes == 2 ? at::max_pool2d_with_indices(in, taps, 1)
                                              : at::max_pool3d_with_indices(in, taps, 1);
  Tensor chosen = at::zeros({in.size(0), in.size(1), 1}, indices.options());
  for (int axis = 0; axis < kAxes; ++axis) {
    // In two dimensions the sample of the width comes first.
    const Tensor own = samples.narrow(0, 0, in.size(0)).narrow(2, kAxes == 2 ? 1 - axis : axis, 1);
    const int64_t windows = greatest.size(2 + axis);
    const Tensor starts = window_starts(own.to(wide_options(own)), places[axis], windows - 1);
    chosen = starts.unsqueeze(2).add(chosen.unsqueeze(3), windows).flatten(2);
  }
  out.copy_(greatest.flatten(2).gather(2, chosen).view(out.sizes()));
  indices.copy_(winners.flatten(2).gather(2, chosen).view(out.sizes()));
}

Tensor fractional_pool_backward(const Tensor& gradient, const Tensor& self, IntArrayRef taps,
                                IntArrayRef /*places*/, const Tensor& indices) {
  const int64_t first = -std::ssize(taps);
  Tensor out = at::zeros(self.sizes(), self.options());
  out.flatten(first).scatter_add_(-1, indices.flatten(first), gradient.flatten(first));
  return out;
}

OLDFLAME_REGISTER(fractional_max_pooling) {
  native("aten::fractional_max_pool2d.output",
         fractional_pool<at::meta::structured_fractional_max_pool2d, 2>);
  native("aten::fractional_max_pool3d.output",
         fractional_pool<at::meta::structured_fractional_max_pool3d, 3>);
  for (const std::string name :
       {"aten::fractional_max_pool2d_backward", "aten::fractional_max_pool3d_backward"}) {
    native(name, fractional_pool_backward, "grad_input");
  }
}

}  // namespace
}  // namespace oldflame::pytorch::layers
