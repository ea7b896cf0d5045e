// Parameters of grid_sample.
#pragma once

#include "../common/pixel.hpp"
#include "../resize/interpolation.hpp"

namespace oldflame::kernels {

struct GridSampleParams {
  PixelWalk walk;
  Image out, in, places;  // the last one's channels are the axes
  Image in_gradient, places_gradient;
  int32_t axes;
  Filter filter;
  GridPadding beyond;
  bool align_corners;
};

}  // namespace oldflame::kernels
