// The modes of interpolation and padding: how an image is read between and beyond its pixels.
#pragma once

#include "../common/types.hpp"

namespace oldflame::kernels {

// Each one's number is its radius.
enum class Filter : int32_t { kNearest, kLinear, kCubic };

enum class Rounding : int32_t { kDown, kUp, kHalfDown, kHalfUp };

enum class GridPadding : int32_t { kZeros, kEdge, kReflection };

}  // namespace oldflame::kernels
