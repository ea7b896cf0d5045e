// Parameters of the resize kernels.
#pragma once

#include "../common/pixel.hpp"
#include "interpolation.hpp"

namespace oldflame::kernels {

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

}  // namespace oldflame::kernels
