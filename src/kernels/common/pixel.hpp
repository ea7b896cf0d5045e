// Parameters of the kernels that give a thread to one pixel of four channels.
#pragma once

#include "../resize/interpolation.hpp"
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

struct PoolAxis {
  Divisor step, dilation;
  Divisor places, extent;
  int32_t span, padding, padded_end;
  uint32_t numbering;  // what a step along this axis adds to an index
  bool unit;           // each window is the one element at its place
};

// A gradient reads `out` and writes `in`.
struct PoolParams {
  PixelWalk walk;
  Image out, in, indices;
  PoolAxis axes[kImageAxes];
  uint32_t channel_numbering;
  double power, divisor;
  bool adaptive, count_padding;
};

template <typename T>
struct ResizeAxis {
  T before, times, over, after, stretch, per_stretch;
  T back;     // over / times, or 0 if that is not finite and positive
  bool unit;  // each pixel stays as it is
};

template <typename T>
struct ResizeParams {
  PixelWalk walk;
  Image out, in;
  ResizeAxis<T> axes[kImageAxes];
  T cubic_slope, outside;
  Filter filter;
  Rounding rounding;
  bool exclude_outside, fill_outside;
};

struct GridSampleParams {
  PixelWalk walk;
  Image out, in, places;  // the last one's channels are the axes
  Image in_gradient, places_gradient;
  int32_t axes;
  Filter filter;
  GridPadding beyond;
  bool align_corners;
};

struct RoiAlignParams {
  PixelWalk walk;
  Image out, in;
  Operand corners, batches;  // by region
  int64_t corner_stride, batch_count;
  double scale;
  int32_t samples;
  bool aligned, greatest;
};

inline constexpr int kNmsThreads = 512;

struct NmsParams {
  Operand boxes;  // by (box, batch)
  int64_t side_stride;
  Vector scores;
  Address order, kept, counts;
  Divisor classes;
  uint32_t boxes_in_batch, most;
  double overlap, least_score;
  bool sort_corners, centred;
};

}  // namespace oldflame::kernels
