// Patches for convolutions, pooling and resizing. A thread takes an element of the output.
#include "common/elements.cuh"
#include "common/math.cuh"
#include "params/windows.hpp"

namespace oldflame::kernels {

// In the padding, this wraps round or is at least the extent.
DEVICE uint32_t index_under(const SlidingAxis& axis, uint32_t place, uint32_t tap) {
  return place * axis.step + tap * axis.dilation - axis.padding;
}

KERNEL(kPointwiseThreads, 4) patches(WindowParams p, uint32_t first_block) {
  const uint32_t i = grid_thread_index(first_block);
  if (i >= p.count) return;
  uint32_t rest = i;
  uint32_t taps[kWindowAxes];
  UNROLL for (int a = 0; a < kWindowAxes; ++a)
    taps[a] = p.axes[a].taps.take(rest);
  const uint32_t channel = p.channels.take(rest);
  int64_t offset = 0;
  bool inside = true;
  UNROLL for (int a = 0; a < kWindowAxes; ++a) {
    const uint32_t index = index_under(p.axes[a], p.axes[a].places.take(rest), taps[a]);
    inside &= index < p.axes[a].extent;
    offset += index * p.axes[a].stride;
  }
  const Address in = p.in.at(rest * p.channels.value + channel) + offset;
  store_element(p.out.type, p.out.at(i), inside ? load_element(p.in.type, in) : 0);
}

KERNEL(kPointwiseThreads, 4) pool(WindowParams p, uint32_t first_block) {
  const uint32_t i = grid_thread_index(first_block);
  if (i >= p.count) return;
  const SlidingAxis& x = p.axes[0];
  const SlidingAxis& y = p.axes[1];
  uint32_t image = i;
  const uint32_t place_x = x.places.take(image);
  const uint32_t place_y = y.places.take(image);
  const Address in = p.in.at(image);
  float result = p.greatest ? kMinusInfinity : 0;
  NO_UNROLL for (uint32_t tap_y = 0; tap_y < y.taps.value; ++tap_y) {
    const uint32_t row = index_under(y, place_y, tap_y);
    NO_UNROLL for (uint32_t tap_x = 0; tap_x < x.taps.value; ++tap_x) {
      const uint32_t column = index_under(x, place_x, tap_x);
      if (row >= y.extent || column >= x.extent) continue;
      const float value = load_element(p.in.type, in + row * y.stride + column * x.stride);
      result = p.greatest ? max(result, value) : result + value;
    }
  }
  if (!p.greatest) result /= static_cast<float>(x.taps.value * y.taps.value);
  store_element(p.out.type, p.out.at(i), result);
}

// The pixels along one axis that make up a pixel of the output.
class Taps {
 public:
  DEVICE Taps(const ResizeParams& p, const ResizeParams::Axis& axis, uint32_t index)
      : radius_(p.radius), last_pixel_(axis.extent - 1), per_pixel_(reciprocal(axis.width)) {
    const float centre = radius_ > 0 ? p.centre : 0;
    middle_ = (static_cast<float>(index) + centre) / axis.scale - centre;
    const float reach = static_cast<float>(radius_) * axis.width;
    first = static_cast<int32_t>(__builtin_floorf(middle_ - reach)) + int{radius_ > 0};
    last = static_cast<int32_t>(__builtin_floorf(middle_ + reach));
  }

  DEVICE int32_t pixel(int32_t tap) const { return max(min(tap, last_pixel_), 0); }

  // Beyond the edge the linear filter takes nothing, and the cubic one repeats the edge.
  DEVICE float weight(int32_t tap) const {
    if (radius_ == 0) return 1;
    const float d = abs(static_cast<float>(tap) - middle_) * per_pixel_;
    if (radius_ == 1) return tap == pixel(tap) ? max(1 - d, 0.F) : 0;
    // Keys's cubic with a = -3/4, by its roots.
    return (d - 1) * (d < 1 ? fma(fma(1.25F, d, -1), d, -1) : -0.75F * (d - 2) * (d - 2));
  }

  int32_t first, last;

 private:
  int32_t radius_, last_pixel_;
  float per_pixel_, middle_;
};

KERNEL(kPointwiseThreads, 4) resize(ResizeParams p, uint32_t first_block) {
  const uint32_t i = grid_thread_index(first_block);
  if (i >= p.count) return;
  uint32_t image = i;
  const Taps x(p, p.x, p.x.out_extent.take(image));
  const Taps y(p, p.y, p.y.out_extent.take(image));
  const Address in = p.in.at(image);
  float total = 0;
  float weights = 0;
  NO_UNROLL for (int32_t tap_y = y.first; tap_y <= y.last; ++tap_y) {
    const Address row = in + y.pixel(tap_y) * p.y.stride;
    NO_UNROLL for (int32_t tap_x = x.first; tap_x <= x.last; ++tap_x) {
      const float weight = y.weight(tap_y) * x.weight(tap_x);
      total = fma(weight, load_element(p.in.type, row + x.pixel(tap_x) * p.x.stride), total);
      weights += weight;
    }
  }
  store_element(p.out.type, p.out.at(i), total / weights);
}

}  // namespace oldflame::kernels
