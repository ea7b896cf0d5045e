// Planning a launch that gives a thread to each pixel of a few channels.
#pragma once

#include <initializer_list>

#include "kernels/common/pixel.hpp"
#include "ops/core/real_tensors.hpp"

namespace oldflame::ops {

using kernels::Image;
using kernels::PixelWalk;

// [x, (y, (z,)) channels, batches] as [x, y, z, channels, batches].
Tensor as_volume(const Tensor& tensor, int axes);
// Each must have the channels and batches of `like`.
Refusal refuse_images(const Tensor& like, int axes, NamedTensors roles);
// If channels do not come in fours, makes batches into more channels where every volume allows.
void merge_batches(std::initializer_list<Tensor*> volumes);
Image image_of(const Tensor& volume);
PixelWalk walk_over(const Tensor& volume, int thread_channels = kernels::kThreadChannels);
// Each thread reads `taps` pixels.
Grid grid_of_pixels(const PixelWalk& walk, double taps);
// Of a backward pass in which a thread adds to so many pixels, in each of its channels.
Contention contention_of_sums(const Context& context, DType type, double pixels);

}  // namespace oldflame::ops
