// Nearest, linear and cubic resizing (interpolate, upsample), with optional antialiasing. The
// backward pass gathers from the pixels that read this one, so it needs no atomics.
#include "../common/pixel.cuh"
#include "resize_upsample.hpp"

namespace oldflame::kernels {

// The taps along one axis that make up a pixel of the output. They may lie beyond the edge.
template <typename T>
class Taps {
 public:
  DEVICE Taps(const ResizeParams<T>& p, int a, int32_t index)
      : first(index), last(index), p_(p), a_(a) {
    const ResizeAxis<T>& axis = p.axes[a];
    if (axis.unit) return;
    middle_ = (static_cast<T>(index) + axis.before) * axis.times;
    if (axis.over != 1) middle_ /= axis.over;
    middle_ += axis.after;
    outside = middle_ < 0 || middle_ > static_cast<T>(p.in.extent[a] - 1);
    if (p.filter == Filter::kNearest) {
      const T beyond = middle_ - floor(middle_);
      first = last = pixel(floor_to_int(middle_) + int{rounds_up(p.rounding, beyond)});
      return;
    }
    const T reach = static_cast<T>(static_cast<int>(p.filter)) * axis.stretch;
    if (axis.stretch == 1) {
      last = floor_to_int(middle_) + static_cast<int>(p.filter);
      first = last - 2 * static_cast<int>(p.filter) + 1;
    } else {
      first = floor_to_int(middle_ - reach) + 1;
      last = floor_to_int(middle_ + reach);
    }
    if (p.exclude_outside) {
      first = pixel(first);
      last = pixel(last);
    }
  }

  // Scales the weights so that they add up to 1.
  DEVICE void balance() {
    if (is_single() || (!p_.exclude_outside && p_.axes[a_].stretch == 1)) return;
    const T total = weight_between(first, last);
    factor_ = total != 0 ? 1 / total : 0;
  }

  DEVICE int32_t pixel(int32_t tap) const { return clamp_index(tap, p_.in.extent[a_]); }

  DEVICE T weight(int32_t tap) const {
    if (is_single()) return 1;
    const T d = abs(static_cast<T>(tap) - middle_) * p_.axes[a_].per_stretch;
    if (p_.filter == Filter::kLinear) return d < 1 ? (1 - d) * factor_ : 0;
    return d < 2 ? cubic(d, p_.cubic_slope) * factor_ : 0;
  }

  // Of all the taps that land on one pixel, which is among them.
  DEVICE T weight_on(int32_t index) {
    if (is_single()) return 1;
    balance();
    return weight_between(index == 0 ? first : index,
                          index + 1U == p_.in.extent[a_] ? last : index);
  }

  int32_t first, last;
  bool outside = false;

 private:
  DEVICE bool is_single() const { return p_.axes[a_].unit || p_.filter == Filter::kNearest; }

  DEVICE T weight_between(int32_t from, int32_t to) const {
    T total = 0;
    NO_UNROLL for (int32_t tap = from; tap <= to; ++tap)
      total += weight(tap);
    return total;
  }

  const ResizeParams<T>& p_;
  int a_;
  T middle_ = 0;
  T factor_ = 1;
};

template <typename T>
DEVICE void resize(const ResizeParams<T>& p, uint32_t first_block) {
  const Pixel pixel(p.walk, first_block);
  if (!pixel.present) return;
  Taps<T> xs(p, 0, pixel.at[0]), ys(p, 1, pixel.at[1]), zs(p, 2, pixel.at[2]);
  const Run origin = pixel.origin(p.in);
  const uint32_t* step = p.in.step;
  Channels<T> sums;
  if (p.fill_outside && (xs.outside || ys.outside || zs.outside)) {
    sums.each([&](T, int, int) INLINED { return p.outside; });
  } else if (p.filter == Filter::kNearest) {
    sums.read(p.in.elements,
              origin + (xs.first * step[0] + ys.first * step[1] + zs.first * step[2]));
  } else {
    xs.balance();
    ys.balance();
    zs.balance();
    NO_UNROLL for (int32_t z = zs.first; z <= zs.last; ++z) {
      const T of_plane = zs.weight(z);
      NO_UNROLL for (int32_t y = ys.first; y <= ys.last; ++y) {
        const T of_row = of_plane * ys.weight(y);
        const Run row = origin + (ys.pixel(y) * step[1] + zs.pixel(z) * step[2]);
        NO_UNROLL for (int32_t x = xs.first; x <= xs.last; ++x) {
          add_weighted(sums, of_row * xs.weight(x), p.in, row + xs.pixel(x) * step[0]);
        }
      }
    }
  }
  sums.write(p.out.elements, pixel.own(p.out));
}

// The pixels of the output that read one of the input, along one axis. The inverse map gives a
// range that is a little too wide, and the forward one trims it, so the two always agree.
template <typename T>
struct Readers {
  DEVICE Readers(const ResizeParams<T>& p, int a, int32_t index) : first(index), last(index) {
    const ResizeAxis<T>& axis = p.axes[a];
    if (axis.unit) return;
    const T reach = p.filter == Filter::kNearest ? 1 : static_cast<int>(p.filter) * axis.stretch;
    const auto back = [&](T distance, int margin) INLINED {
      const T at = (static_cast<T>(index) + distance - axis.after) * axis.back - axis.before;
      return clamp_index(floor_to_int(at + at * T{1e-6} * margin) + margin, p.out.extent[a]);
    };
    first = index == 0 || axis.back == 0 ? 0 : back(-reach, -1);
    last = index + 1U == p.in.extent[a] || axis.back == 0 ? p.out.extent[a] - 1 : back(reach, 1);
    NO_UNROLL for (; first <= last; ++first) {
      if (clamp_index(Taps<T>(p, a, first).last, p.in.extent[a]) >= index) break;
    }
    NO_UNROLL for (; first <= last; --last) {
      if (clamp_index(Taps<T>(p, a, last).first, p.in.extent[a]) <= index) break;
    }
  }

  int32_t first, last;
};

template <typename T>
DEVICE void resize_backward(const ResizeParams<T>& p, uint32_t first_block) {
  const Pixel pixel(p.walk, first_block);
  if (!pixel.present) return;
  const Readers<T> xs(p, 0, pixel.at[0]), ys(p, 1, pixel.at[1]), zs(p, 2, pixel.at[2]);
  const auto weight = [&](int a, int32_t reader) INLINED {
    return p.filter == Filter::kNearest ? 1 : Taps<T>(p, a, reader).weight_on(pixel.at[a]);
  };
  const Run origin = pixel.origin(p.out);
  Channels<T> sums;
  NO_UNROLL for (int32_t z = zs.first; z <= zs.last; ++z) {
    const T of_plane = weight(2, z);
    NO_UNROLL for (int32_t y = ys.first; y <= ys.last; ++y) {
      const T of_row = of_plane * weight(1, y);
      const Run row = origin + (y * p.out.step[1] + z * p.out.step[2]);
      NO_UNROLL for (int32_t x = xs.first; x <= xs.last; ++x) {
        add_weighted(sums, of_row * weight(0, x), p.out, row + x * p.out.step[0]);
      }
    }
  }
  sums.write(p.in.elements, pixel.own(p.in));
}

KERNEL(kImageThreads, 6) resize_single(ResizeParams<float> p, uint32_t first) { resize(p, first); }
KERNEL(kImageThreads, 1) resize_double(ResizeParams<double> p, uint32_t first) { resize(p, first); }
KERNEL(kImageThreads, 6) resize_backward_single(ResizeParams<float> p, uint32_t first) {
  resize_backward(p, first);
}
KERNEL(kImageThreads, 1) resize_backward_double(ResizeParams<double> p, uint32_t first) {
  resize_backward(p, first);
}

}  // namespace oldflame::kernels
