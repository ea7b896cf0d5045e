// What the kernels on images share. A thread takes one pixel of four channels, in NCHW or NHWC
// layout.
#pragma once

#include "lines.hpp"

namespace oldflame::kernels {

inline constexpr int kImageThreads = 128;
inline constexpr int kImageAxes = 3;
inline constexpr int kThreadChannels = 4;

// Steps count elements.
struct Image {
  Vector elements;
  uint32_t extent[kImageAxes], step[kImageAxes];
  uint32_t channel_step, batch_step;
};

// A thread's index is (lead, x, y, z, trail, batch). Its first channel is `lead` where channels are
// adjacent in memory and `trail` where they are not, and its others follow `spacing` apart.
struct PixelWalk {
  Divisor lead, extent[kImageAxes], trail;
  uint32_t spacing, channels, threads;
};

}  // namespace oldflame::kernels
