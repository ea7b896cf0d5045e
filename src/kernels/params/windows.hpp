// Parameters of the kernels that slide a window over signals, images or films.
#pragma once

#include "pointwise.hpp"

namespace oldflame::kernels {

inline constexpr int kWindowAxes = 3;

struct SlidingAxis {
  Divisor taps, places;
  uint32_t step, dilation, padding;
  uint32_t extent;  // of the input
  int64_t stride;
};

// `in` is indexed by channel and batch together.
struct WindowParams {
  Operand out, in;
  SlidingAxis axes[kWindowAxes];
  Divisor channels;  // patches
  uint32_t count;
  bool greatest;  // pool
};

struct ResizeParams {
  struct Axis {
    Divisor out_extent;
    int32_t extent;
    float scale;  // output pixels to one of the input
    float width;  // by which the filter is stretched
    int64_t stride;
  };

  Operand out, in;  // `in` is indexed by image
  Axis x, y;
  uint32_t count;
  float centre;    // of a pixel: 0.5, or 0 to align the corners
  int32_t radius;  // 0 for the nearest pixel, 1 for the linear filter, 2 for the cubic
};

}  // namespace oldflame::kernels
