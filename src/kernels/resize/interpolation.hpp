// The modes of interpolation and padding: how an image is read between and beyond its pixels.
#pragma once

#include "../common/types.hpp"

namespace oldflame::kernels {

// Each one's number is its radius.
enum class Filter : int32_t { kNearest, kLinear, kCubic };

enum class Rounding : int32_t { kDown, kUp, kHalfDown, kHalfUp };

// Whether a place that lies `beyond` a pixel takes the next one. A scale is itself rounded, so a
// place within a millionth of the middle counts as a tie, as it does in ONNX Runtime.
template <typename T>
constexpr bool rounds_up(Rounding rounding, T beyond) {
  constexpr T kTie = 1e-6F;
  return rounding == Rounding::kUp ? beyond > 0
         : rounding == Rounding::kHalfDown
             ? beyond > T{0.5} + kTie
             : rounding == Rounding::kHalfUp && beyond >= T{0.5} - kTie;
}

enum class GridPadding : int32_t { kZeros, kEdge, kReflection };

}  // namespace oldflame::kernels
