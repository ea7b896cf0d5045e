#include "ops/core/pixels.hpp"

#include <utility>

#include "kernels/common/atomics.hpp"

namespace oldflame::ops {

Tensor as_volume(const Tensor& tensor, int axes) {
  return tensor.transposed(axes + 1, 4).transposed(axes, 3);
}

Refusal refuse_images(const Tensor& like, int axes, NamedTensors roles) {
  if (axes < 1 || axes > kernels::kImageAxes) return "an image has one to three axes";
  for (const auto& [name, tensor] : roles) {
    if (tensor != nullptr &&
        (tensor->rank() > axes + 2 || tensor->extent[axes] != like.extent[axes] ||
         tensor->extent[axes + 1] != like.extent[axes + 1])) {
      return refuse(name, *tensor, "end with the channels and batches of " + describe(like));
    }
  }
  return refuse_types(like, roles);
}

void merge_batches(std::initializer_list<Tensor*> volumes) {
  for (const Tensor* volume : volumes) {
    const int64_t channels = volume->extent[3];
    if (channels % kernels::kThreadChannels == 0 || volume->extent[4] == 1) return;
    if (channels > 1 && volume->stride[4] != channels * volume->stride[3]) return;
  }
  for (Tensor* volume : volumes) {
    if (volume->extent[3] == 1) volume->stride[3] = volume->stride[4];
    volume->extent[3] *= std::exchange(volume->extent[4], 1);
  }
}

Image image_of(const Tensor& volume) {
  Image image = {.elements = vector_of(volume),
                 .channel_step = step_of(volume, 3),
                 .batch_step = step_of(volume, 4)};
  for (int axis = 0; axis < kernels::kImageAxes; ++axis) {
    image.extent[axis] = static_cast<uint32_t>(volume.extent[axis]);
    image.step[axis] = step_of(volume, axis);
  }
  return image;
}

PixelWalk walk_over(const Tensor& volume, int thread_channels) {
  const Extents& n = volume.extent;
  const int64_t spacing = divide_up(n[3], thread_channels);
  const bool channels_lead = step_of(volume, 3) == 1;
  return {.lead = Divisor::of(channels_lead ? spacing : 1),
          .extent = {Divisor::of(n[0]), Divisor::of(n[1]), Divisor::of(n[2])},
          .trail = Divisor::of(channels_lead ? 1 : spacing),
          .spacing = static_cast<uint32_t>(spacing),
          .channels = static_cast<uint32_t>(n[3]),
          .threads = static_cast<uint32_t>(n[0] * n[1] * n[2] * spacing * n[4])};
}

Grid grid_of_pixels(const PixelWalk& walk, double taps) {
  constexpr int kThreads = kernels::kImageThreads;
  return {divide_up(walk.threads, kThreads), kThreads, walk.threads * (600 + 200 * taps),
          walk.threads * 64 * (1 + taps)};
}

Contention contention_of_sums(const Context& context, DType type, double pixels) {
  if (type != DType::kF64 || context.info().target >= kernels::kFirstWithDoubleAtomics) return {};
  return {.loops = pixels * kernels::kThreadChannels};
}

}  // namespace oldflame::ops
