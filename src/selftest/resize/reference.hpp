// A test image and its interpolation on the CPU, for the checks of operators on images.
#pragma once

#include <algorithm>
#include <cmath>
#include <functional>

#include "ops/resize/resize.hpp"
#include "selftest/reference.hpp"

namespace oldflame::selftest {

inline constexpr int64_t kImageWidth = 9;
inline constexpr int64_t kImageHeight = 6;
inline constexpr int64_t kImageChannels = 5;

// One image, and what an operator makes of it.
struct ImageJob {
  ImageJob(Lab& lab, DType type, int64_t width, int64_t height)
      : in(lab.random(type, {kImageWidth, kImageHeight, kImageChannels})),
        of_out(lab.random(type, {width, height, kImageChannels})),
        out(lab.blank(type, {width, height, kImageChannels})),
        of_in(lab.given(type, {kImageWidth, kImageHeight, kImageChannels}, Values(in.values.size()))
                  .tensor) {}

  // Calls pixel(x, y, the input's channel) for each element of the output.
  Duals each(const Duals& image,
             const std::function<Dual(int64_t, int64_t, const Dual*)>& pixel) const {
    const ops::Extents& n = out.extent;
    Duals result;
    for (int64_t i = 0; i < out.elements(); ++i) {
      result.push_back(
          pixel(i % n[0], i / n[0] % n[1], &image[i / (n[0] * n[1]) * kImageWidth * kImageHeight]));
    }
    return result;
  }

  Array in, of_out;
  Tensor out, of_in;
};

inline bool is_on_image(int64_t x, int64_t y) {
  return x >= 0 && x < kImageWidth && y >= 0 && y < kImageHeight;
}

// Keys's cubic has the slope -3/4.
inline Dual filter_weight(ops::Filter filter, Dual distance) {
  const Dual d = abs(distance);
  if (filter == ops::Filter::kLinear) return d.value < 1 ? 1 - d : 0;
  if (d.value < 1) return 1 - 2.25 * d * d + 1.25 * d * d * d;
  return d.value < 2 ? 3 - 6 * d + 3.75 * d * d - 0.75 * d * d * d : 0;
}

// Beyond the image, its edge repeats or there are zeros.
inline Dual interpolate(const Dual* image, Dual x, Dual y, ops::Filter filter, bool repeat) {
  Dual sum;
  for (int tap = 0; tap < 16; ++tap) {
    const auto column = static_cast<int64_t>(std::floor(x.value)) - 1 + tap % 4;
    const auto row = static_cast<int64_t>(std::floor(y.value)) - 1 + tap / 4;
    if (!repeat && !is_on_image(column, row)) continue;
    sum += filter_weight(filter, x - static_cast<double>(column)) *
           filter_weight(filter, y - static_cast<double>(row)) *
           image[std::clamp<int64_t>(column, 0, kImageWidth - 1) +
                 std::clamp<int64_t>(row, 0, kImageHeight - 1) * kImageWidth];
  }
  return sum;
}

}  // namespace oldflame::selftest
