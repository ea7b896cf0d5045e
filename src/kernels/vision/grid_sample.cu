// grid_sample, which interpolates an image at the points of a grid, and its backward pass.
#include "../common/pixel.cuh"
#include "grid_sample.hpp"

namespace oldflame::kernels {

// The taps along one axis.
template <typename T>
class GridTaps {
 public:
  DEVICE GridTaps(const GridSampleParams& p, const Pixel& pixel, int a)
      : p_(p), extent_(p.in.extent[a]) {
    if (a >= p.axes) return;
    const auto extent = static_cast<T>(extent_);
    const T given = element_of<T>(p.places.elements, place_offset(p.places, pixel, a));
    rate = (p.align_corners ? extent - 1 : extent) / 2;
    // Never fused into a sum, so that a place rounds as in PyTorch and picks the same pixels.
    at_ = p.align_corners ? rounded_product(given + 1, rate)
                          : (rounded_product(given + 1, extent) - 1) / 2;
    // The cubic filter brings each tap inside instead.
    if (p.filter != Filter::kCubic && p.beyond != GridPadding::kZeros) {
      if (p.beyond == GridPadding::kReflection) reflect();
      if (!(at_ > 0 && at_ < extent - 1)) rate = 0;
      at_ = at_ > 0 ? (at_ < extent - 1 ? at_ : extent - 1) : 0;
    }
    radius_ = static_cast<int>(p.filter);
    last = radius_ == 0 ? floor_to_int(round_to_even(at_)) : floor_to_int(at_) + radius_;
    first = radius_ == 0 ? last : last - 2 * radius_ + 1;
  }

  static DEVICE uint32_t place_offset(const Image& places, const Pixel& pixel, int a) {
    return pixel.offset(places) + a * places.channel_step + pixel.batch * places.batch_step;
  }

  // Negative if the tap reads a zero.
  DEVICE int32_t pixel(int32_t tap) const {
    if (p_.beyond == GridPadding::kZeros) return tap < extent_ ? tap : -1;
    if (p_.beyond == GridPadding::kReflection && (tap < 0 || tap >= extent_)) {
      const int32_t shift = p_.align_corners ? 0 : 1;
      const uint32_t period = max(2 * (extent_ - 1 + shift), 1);
      const int32_t turned = static_cast<uint32_t>(tap < 0 ? -tap - shift : tap) % period;
      tap = turned < extent_ ? turned : period - shift - turned;
    }
    return clamp_index(tap, extent_);
  }

  DEVICE T weight(int32_t tap) const {
    const T d = abs(at_ - static_cast<T>(tap));
    return radius_ == 0 ? 1 : radius_ == 1 ? 1 - d : cubic(d, kSlope);
  }
  // Of the weight, as the place moves.
  DEVICE T slope(int32_t tap) const {
    const T d = abs(at_ - static_cast<T>(tap));
    const T outwards = radius_ < 2 ? -radius_
                       : d < 1     ? (3 * (kSlope + 2) * d - 2 * (kSlope + 3)) * d
                                   : kSlope * (d - 2) * (3 * d - 4);
    return tap - first < radius_ ? outwards : -outwards;
  }

  int32_t first = 0;
  int32_t last = 0;
  T rate = 0;  // pixels for each unit of the grid

 private:
  static constexpr T kSlope = -0.75;

  DEVICE void reflect() {
    const T low = p_.align_corners ? 0 : -0.5;
    const T span = 2 * rate;
    if (span == 0) return;
    const T distance = abs(at_ - low);
    const T turns = floor(distance / span);
    const T rest = fma(-turns, span, distance);
    const bool odd = (floor_to_int(turns) & 1) != 0;
    if (odd != (at_ < low)) rate = -rate;
    at_ = low + (odd ? span - rest : rest);
  }

  const GridSampleParams& p_;
  int32_t extent_;
  int32_t radius_ = 0;
  T at_ = 0;
};

template <typename T>
struct Sample {
  DEVICE Sample(const GridSampleParams& p, const Pixel& pixel)
      : xs(p, pixel, 0), ys(p, pixel, 1), zs(p, pixel, 2) {}

  // Calls use(x, y, z, offset_in) for each tap that reads a pixel.
  template <typename Use>
  DEVICE void visit(Use use) const {
    NO_UNROLL for (int32_t z = zs.first; z <= zs.last; ++z) {
      const int32_t plane = zs.pixel(z);
      NO_UNROLL for (int32_t y = ys.first; y <= ys.last; ++y) {
        const int32_t row = ys.pixel(y);
        NO_UNROLL for (int32_t x = xs.first; x <= xs.last; ++x) {
          const int32_t column = xs.pixel(x);
          if ((plane | row | column) < 0) continue;
          use(x, y, z, [&](const Image& image) INLINED {
            return column * image.step[0] + row * image.step[1] + plane * image.step[2];
          });
        }
      }
    }
  }

  GridTaps<T> xs, ys, zs;
};

template <typename T>
DEVICE void grid_sample(const GridSampleParams& p, uint32_t first_block) {
  const Pixel pixel(p.walk, first_block);
  if (!pixel.present) return;
  const Sample<T> taps(p, pixel);
  Channels<T> sums;
  taps.visit([&](int32_t x, int32_t y, int32_t z, auto offset_in) INLINED {
    add_weighted(sums, taps.xs.weight(x) * (taps.ys.weight(y) * taps.zs.weight(z)), p.in,
                 pixel.origin(p.in) + offset_in(p.in));
  });
  sums.write(p.out.elements, pixel.own(p.out));
}

template <typename T>
DEVICE void grid_sample_backward(const GridSampleParams& p, uint32_t first_block) {
  const Pixel pixel(p.walk, first_block);
  if (!pixel.present) return;
  const Sample<T> taps(p, pixel);
  Channels<T> dy;
  dy.read(p.out.elements, pixel.own(p.out));
  T slopes[kImageAxes] = {};
  taps.visit([&](int32_t x, int32_t y, int32_t z, auto offset_in) INLINED {
    const T of_x = taps.xs.weight(x), of_y = taps.ys.weight(y), of_z = taps.zs.weight(z);
    if (p.in_gradient.elements.data != 0) {
      spread(dy, of_x * of_y * of_z, p.in_gradient,
             pixel.origin(p.in_gradient) + offset_in(p.in_gradient));
    }
    if (p.filter == Filter::kNearest) return;
    Channels<T> values;
    values.read(p.in.elements, pixel.origin(p.in) + offset_in(p.in));
    const T dot = values.sum([&](T value, int k, int) INLINED { return value * dy[k][0]; });
    slopes[0] += dot * taps.xs.slope(x) * of_y * of_z;
    slopes[1] += dot * of_x * taps.ys.slope(y) * of_z;
    slopes[2] += dot * of_x * of_y * taps.zs.slope(z);
  });
  const T rates[kImageAxes] = {taps.xs.rate, taps.ys.rate, taps.zs.rate};
  UNROLL for (int a = 0; a < kImageAxes; ++a) {
    if (a >= p.axes) continue;
    accumulate(p.places_gradient, GridTaps<T>::place_offset(p.places_gradient, pixel, a),
               slopes[a] * rates[a]);
  }
}

REAL_KERNELS(grid_sample, grid_sample, GridSampleParams, kImageThreads, 6)
REAL_KERNELS(grid_sample_backward, grid_sample_backward, GridSampleParams, kImageThreads, 4)

}  // namespace oldflame::kernels
