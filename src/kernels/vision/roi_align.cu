// roi_align, which pools regions of interest, and its backward pass.
#include "../common/pixel.cuh"
#include "roi_align.hpp"

namespace oldflame::kernels {

// A bin's samples along one axis. Those from `first` to `end` may fall on the image.
template <typename T>
class Bin {
 public:
  DEVICE Bin(const RoiAlignParams& p, const Pixel& pixel, int a) : extent_(p.in.extent[a]) {
    const auto corner = [&](int which) INLINED {
      const Address address = p.corners.at(pixel.batch) + which * p.corner_stride;
      return load_real<T>(p.corners.type, address) * static_cast<T>(p.scale) -
             (p.aligned ? T{0.5} : 0);
    };
    const T low = corner(a);
    T length = corner(a + 2) - low;
    if (!p.aligned && length < 1) length = 1;
    const T size = length / static_cast<T>(p.out.extent[a]);
    start_ = low + static_cast<T>(pixel.at[a]) * size;
    end = count = p.samples > 0 ? p.samples : max(-floor_to_int(-size), 0);
    spacing_ = size / static_cast<T>(count);
    // A region of any size costs no more than the image: samples are over half a pixel apart.
    if (p.samples > 0 || count < 2) return;
    first = min(max(floor_to_int((-1 - start_) / spacing_) - 1, 0), count);
    end = min<int64_t>(count, first + 2LL * extent_ + 6);
  }

  struct Sample {
    bool inside;
    int32_t low, high;
    T share;  // of `high`
  };
  DEVICE Sample operator[](int32_t i) const {
    T at = start_ + (static_cast<T>(i) + T{0.5}) * spacing_;
    const bool inside = at >= -1 && at <= static_cast<T>(extent_);
    at = at > 0 ? at : 0;
    const int32_t low = clamp_index(floor_to_int(at), extent_);
    const int32_t high = clamp_index(low + 1, extent_);
    return {inside, low, high, high > low ? at - static_cast<T>(low) : 0};
  }

  int32_t first = 0;
  int32_t end, count;

 private:
  int32_t extent_;
  T start_, spacing_;
};

// Calls use(weight, at) for each corner of each sample on the image. The weights make a mean, but
// for the greatest. Gives whether any sample was off the image, or there was none.
template <typename T, typename Use>
DEVICE bool visit_samples(const RoiAlignParams& p, Pixel pixel, Use use) {
  const int64_t batch = load_as<int64_t>(p.batches.type, p.batches.at(pixel.batch));
  if (batch < 0 || batch >= p.batch_count) return true;
  const Bin<T> xs(p, pixel, 0), ys(p, pixel, 1);
  const T factor = p.greatest ? 1 : 1 / (static_cast<T>(xs.count) * static_cast<T>(ys.count));
  pixel.batch = batch;
  const Run origin = pixel.origin(p.in);
  bool missed = xs.end - xs.first < max(xs.count, 1) || ys.end - ys.first < max(ys.count, 1);
  NO_UNROLL for (int32_t j = ys.first; j < ys.end; ++j) {
    const auto y = ys[j];
    NO_UNROLL for (int32_t i = xs.first; i < xs.end; ++i) {
      const auto x = xs[i];
      missed |= !(x.inside && y.inside);
      NO_UNROLL for (int corner = 0; corner < 4 && x.inside && y.inside; ++corner) {
        const bool right = corner % 2 != 0;
        const bool below = corner >= 2;
        use((right ? x.share : 1 - x.share) * (below ? y.share : 1 - y.share) * factor,
            origin + ((right ? x.high : x.low) * p.in.step[0] +
                      (below ? y.high : y.low) * p.in.step[1]));
      }
    }
  }
  return missed;
}

template <typename T>
DEVICE void roi_align(const RoiAlignParams& p, uint32_t first_block) {
  const Pixel pixel(p.walk, first_block);
  if (!pixel.present) return;
  Channels<T> results;
  if (p.greatest) results.each([](T, int, int) INLINED { return -kInfinity<T>; });
  const bool missed = visit_samples<T>(p, pixel, [&](T weight, Run at) INLINED {
    Channels<T> values;
    values.read(p.in.elements, at);
    results.each([&](T old, int k, int) INLINED {
      return p.greatest ? greater(old, weight * values[k][0]) : fma(weight, values[k][0], old);
    });
  });
  if (p.greatest && missed) results.each([](T x, int, int) INLINED { return greater(x, T{0}); });
  results.write(p.out.elements, pixel.own(p.out));
}

template <typename T>
DEVICE void roi_align_backward(const RoiAlignParams& p, uint32_t first_block) {
  const Pixel pixel(p.walk, first_block);
  if (!pixel.present) return;
  Channels<T> dy;
  dy.read(p.out.elements, pixel.own(p.out));
  visit_samples<T>(p, pixel, [&](T weight, Run at) INLINED { spread(dy, weight, p.in, at); });
}

REAL_KERNELS(roi_align, roi_align, RoiAlignParams, kImageThreads, 6)
REAL_KERNELS(roi_align_backward, roi_align_backward, RoiAlignParams, kImageThreads, 6)

}  // namespace oldflame::kernels
