// Aligning regions of interest, its gradient, and non-maximum suppression.
#include "../common/pixel.cuh"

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

template <typename T>
struct Box {
  static DEVICE Box read(const NmsParams& p, uint32_t index) {
    T sides[4];
    const Address address = p.boxes.at(index);
    UNROLL for (int i = 0; i < 4; ++i) {
      sides[i] = load_real<T>(p.boxes.type, address + i * p.side_stride);
    }
    UNROLL for (int i = 0; i < 2; ++i) {
      const T a = p.centred ? sides[i] - sides[i + 2] / 2 : sides[i];
      const T b = p.centred ? sides[i] + sides[i + 2] / 2 : sides[i + 2];
      const bool swap = p.sort_corners && b < a;
      sides[i] = swap ? b : a;
      sides[i + 2] = swap ? a : b;
    }
    return {sides[0], sides[1], sides[2], sides[3]};
  }

  DEVICE T area() const { return (right - left) * (bottom - top); }
  DEVICE bool overlaps(const Box& other, T most) const {
    const T width = min<T>(right, other.right) - max<T>(left, other.left);
    const T height = min<T>(bottom, other.bottom) - max<T>(top, other.top);
    const T shared = max<T>(width, 0) * max<T>(height, 0);
    if (shared == 0 && most >= 0) return false;
    return shared / (area() + other.area() - shared) > most;
  }

  T left, top, right, bottom;
};

// A block takes one list, 32 candidates at a time. Its threads take the boxes kept so far and the
// candidates themselves, and each finds the candidates that its box would suppress.
template <typename T>
DEVICE void nms(const NmsParams& p, uint32_t first_block) {
  constexpr uint32_t kWarps = kNmsThreads / kWarpSize;
  static SHARED Box<T> candidates[kWarpSize];
  static SHARED uint32_t among[kWarpSize];
  static SHARED uint32_t by_kept[kWarps];
  const uint32_t list = block_index(first_block);
  const uint32_t first_box = p.classes.quotient(list) * p.boxes_in_batch;
  const Address order = p.order + 8ULL * list * p.boxes_in_batch;
  const Address kept = p.kept + 8ULL * list * p.most;
  const uint32_t lane = thread_index() % kWarpSize;

  uint32_t count = 0;
  NO_UNROLL for (uint32_t first = 0; first < p.boxes_in_batch && count < p.most;
                 first += kWarpSize) {
    const uint64_t index = first + lane < p.boxes_in_batch
                               ? load<uint64_t>(order + 8ULL * (first + lane))
                               : p.boxes_in_batch;
    bool valid = index < p.boxes_in_batch;
    if (valid && p.scores.data != 0) {
      valid =
          element_of<T>(p.scores, list * p.boxes_in_batch + index) > static_cast<T>(p.least_score);
    }
    uint32_t alive = lanes_where(valid);
    if (alive == 0) continue;
    if (thread_index() < kWarpSize)
      candidates[lane] = Box<T>::read(p, first_box + (valid ? index : 0));
    sync_block();

    uint32_t hits = 0;
    NO_UNROLL for (uint32_t i = thread_index(); i < kWarpSize + count; i += kNmsThreads) {
      const uint32_t box =
          i < kWarpSize ? (valid ? index : 0) : load<uint32_t>(kept + 8ULL * (i - kWarpSize));
      const auto own = Box<T>::read(p, first_box + box);
      uint32_t bits = 0;
      NO_UNROLL for (int n = 0; n < kWarpSize; ++n) {
        bits |= uint32_t{own.overlaps(candidates[n], static_cast<T>(p.overlap))} << n;
      }
      if (i < kWarpSize) among[i] = bits;
      hits |= i < kWarpSize ? 0 : bits;
    }
    UNROLL for (int step = 1; step < kWarpSize; step *= 2)
      hits |= shuffle_xor(hits, step);
    if (lane == 0) by_kept[thread_index() / kWarpSize] = hits;
    sync_block();

    NO_UNROLL for (const uint32_t bits : by_kept)
      alive &= ~bits;
    NO_UNROLL for (int n = 0; n < kWarpSize; ++n) {
      if ((alive >> n & 1) != 0) alive &= ~(among[n] & 0xFFFFFFFE << n);
    }
    const uint32_t place = count + __builtin_popcount(alive & ((1U << lane) - 1));
    if (thread_index() < kWarpSize && (alive >> lane & 1) != 0 && place < p.most) {
      store(kept + 8ULL * place, index);
    }
    count = min(count + __builtin_popcount(alive), p.most);
  }
  if (thread_index() == 0) store<int64_t>(p.counts + 8ULL * list, count);
}

REAL_KERNELS(roi_align, roi_align, RoiAlignParams, kImageThreads, 6)
REAL_KERNELS(roi_align_backward, roi_align_backward, RoiAlignParams, kImageThreads, 6)
REAL_KERNELS(nms, nms, NmsParams, kNmsThreads, 1)

}  // namespace oldflame::kernels
