// Max, average and Lp pooling, fixed or adaptive. The backward pass gathers from the windows that
// cover a pixel, so it needs no atomics.
#include "../common/pixel.cuh"
#include "max_pool_avg_pool.hpp"

namespace oldflame::kernels {

DEVICE int32_t steps_in(int32_t length, const Divisor& step) {
  length = max(length, 0);
  return step.value == 1 ? length : step.quotient(length + step.value - 1);
}

// The elements that a window covers along one axis.
struct Span {
  DEVICE Span(const PoolParams& p, int a, uint32_t place) : first(place), end(place + 1) {
    const PoolAxis& axis = p.axes[a];
    if (axis.unit) return;
    if (p.adaptive) {
      first = axis.places.quotient(place * axis.extent.value);
      end = steps_in((place + 1) * axis.extent.value, axis.places);
      count = end - first;
      return;
    }
    const int32_t start = place * axis.step.value - axis.padding;
    first = start < 0 ? start + steps_in(-start, axis.dilation) * axis.dilation.value : start;
    end = min<int32_t>(start + axis.span, axis.extent.value);
    count = steps_in(p.count_padding ? min(axis.span, axis.padded_end - start) : end - first,
                     axis.dilation);
  }

  int32_t first, end;
  int32_t count = 1;  // for the mean
};

class Window {
 public:
  DEVICE Window(const PoolParams& p, const Pixel& pixel)
      : p_(p),
        origin_(pixel.origin(p.in)),
        x_(p, 0, pixel.at[0]),
        y_(p, 1, pixel.at[1]),
        z_(p, 2, pixel.at[2]) {}

  DEVICE int32_t count() const { return x_.count * y_.count * z_.count; }
  DEVICE uint32_t first_number() const { return number(x_.first, y_.first, z_.first); }

  // Calls use(values, number) for each pixel.
  template <typename Values, typename Use>
  DEVICE void visit(Use use) const {
    const uint32_t dilation = p_.axes[0].dilation.value;
    NO_UNROLL for (int32_t z = z_.first; z < z_.end; z += p_.axes[2].dilation.value) {
      NO_UNROLL for (int32_t y = y_.first; y < y_.end; y += p_.axes[1].dilation.value) {
        Run at = origin_ + (x_.first * p_.in.step[0] + y * p_.in.step[1] + z * p_.in.step[2]);
        uint32_t own_number = number(x_.first, y, z);
        NO_UNROLL for (int32_t x = x_.first; x < x_.end; x += dilation) {
          Values values;
          values.read(p_.in.elements, at);
          use(values, own_number);
          at.first += dilation * p_.in.step[0];
          own_number += dilation * p_.axes[0].numbering;
        }
      }
    }
  }

 private:
  DEVICE uint32_t number(int32_t x, int32_t y, int32_t z) const {
    return x * p_.axes[0].numbering + y * p_.axes[1].numbering + z * p_.axes[2].numbering;
  }

  const PoolParams& p_;
  Run origin_;
  Span x_, y_, z_;
};

template <typename T>
DEVICE T per_element(const PoolParams& p, int32_t count) {
  return 1 / (p.divisor != 0 ? static_cast<T>(p.divisor) : static_cast<T>(max(count, 1)));
}

template <typename T>
DEVICE void max_pool(const PoolParams& p, uint32_t first_block) {
  const Pixel pixel(p.walk, first_block);
  if (!pixel.present) return;
  const Window window(p, pixel);
  Channels<T> best;
  best.each([](T, int, int) INLINED { return -kInfinity<T>; });
  Word4 numbers = window.first_number();
  window.visit<Channels<T>>([&](const Channels<T>& values, uint32_t number) INLINED {
    best.each([&](T old, int k, int) INLINED {
      const T value = values[k][0];
      const bool wins = value > old || value != value;
      numbers[k] = wins ? number : numbers[k];
      return wins ? value : old;
    });
  });
  best.write(p.out.elements, pixel.own(p.out));
  if (p.indices.elements.data == 0) return;
  const Run at = pixel.own(p.indices);
  const Run before = {(pixel.batch * p.walk.channels + pixel.channel) * p.channel_numbering,
                      pixel.spacing * p.channel_numbering, 0};
  UNROLL for (int k = 0; k < kThreadChannels; ++k) {
    if (k < at.count)
      store<uint64_t>(p.indices.elements.data + 8ULL * at[k], before[k] + numbers[k]);
  }
}

template <typename T>
DEVICE void avg_pool(const PoolParams& p, uint32_t first_block) {
  const Pixel pixel(p.walk, first_block);
  if (!pixel.present) return;
  const Window window(p, pixel);
  Channels<T> sums;
  window.visit<Channels<T>>([&](const Channels<T>& values, uint32_t) INLINED {
    sums.each([&](T sum, int k, int) INLINED { return sum + values[k][0]; });
  });
  const T factor = per_element<T>(p, window.count());
  sums.each([&](T sum, int, int) INLINED { return sum * factor; });
  sums.write(p.out.elements, pixel.own(p.out));
}

// A thread takes one channel here.
template <typename T>
DEVICE void lp_pool(const PoolParams& p, uint32_t first_block) {
  const Pixel pixel(p.walk, first_block);
  if (!pixel.present) return;
  const auto power = static_cast<T>(p.power);
  T sum = 0;
  Window(p, pixel).visit<Channels<T, 1>>([&](const Channels<T, 1>& values, uint32_t) INLINED {
    const T x = abs(values[0][0]);
    sum += power == 1 ? x : power == 2 ? x * x : precise::exp(power * precise::log(x));
  });
  if (power != 1) sum = power == 2 ? sqrt(sum) : precise::exp(precise::log(sum) / power);
  set_element(p.out.elements, pixel.own(p.out).first, sum);
}

// The places whose windows reach over an element, along one axis.
struct Covering {
  DEVICE Covering(const PoolParams& p, int a, uint32_t index) : first(index), end(index + 1) {
    const PoolAxis& axis = p.axes[a];
    if (axis.unit) return;
    if (p.adaptive) {
      first = axis.extent.quotient(index * axis.places.value);
      end = steps_in((index + 1) * axis.places.value, axis.extent);
    } else {
      first = steps_in(index + axis.padding + 1 - axis.span, axis.step);
      end = min(axis.step.quotient(index + axis.padding) + 1, axis.places.value);
    }
  }

  uint32_t first, end;
};

template <typename T>
DEVICE void pool_backward(const PoolParams& p, uint32_t first_block) {
  const Pixel pixel(p.walk, first_block);
  if (!pixel.present) return;
  const Covering xs(p, 0, pixel.at[0]), ys(p, 1, pixel.at[1]), zs(p, 2, pixel.at[2]);
  const Run origin = pixel.origin(p.out);
  const Run index_origin = pixel.origin(p.indices);
  const uint32_t number =
      pixel.at[0] + pixel.at[1] * p.axes[1].numbering + pixel.at[2] * p.axes[2].numbering;
  Channels<T> sums;
  NO_UNROLL for (uint32_t z = zs.first; z < zs.end; ++z) {
    NO_UNROLL for (uint32_t y = ys.first; y < ys.end; ++y) {
      const Run row = origin + (y * p.out.step[1] + z * p.out.step[2]);
      if (p.indices.elements.data == 0) {
        const int32_t rows = Span(p, 1, y).count * Span(p, 2, z).count;
        NO_UNROLL for (uint32_t x = xs.first; x < xs.end; ++x) {
          add_weighted(sums, per_element<T>(p, rows * Span(p, 0, x).count), p.out,
                       row + x * p.out.step[0]);
        }
        continue;
      }
      const Run index_row = index_origin + (y * p.indices.step[1] + z * p.indices.step[2]);
      NO_UNROLL for (uint32_t x = xs.first; x < xs.end; ++x) {
        const Run at = index_row + x * p.indices.step[0];
        Word4 winners = {};
        UNROLL for (int k = 0; k < kThreadChannels; ++k) {
          if (k < at.count) winners[k] = load<uint32_t>(p.indices.elements.data + 8ULL * at[k]);
        }
        Channels<T> values;
        values.read(p.out.elements, row + x * p.out.step[0]);
        sums.each([&](T sum, int k, int)
                      INLINED { return winners[k] == number ? sum + values[k][0] : sum; });
      }
    }
  }
  sums.write(p.in.elements, pixel.own(p.in));
}

REAL_KERNELS(max_pool, max_pool, PoolParams, kImageThreads, 8)
REAL_KERNELS(avg_pool, avg_pool, PoolParams, kImageThreads, 8)
REAL_KERNELS(lp_pool, lp_pool, PoolParams, kImageThreads, 4)
REAL_KERNELS(pool_backward, pool_backward, PoolParams, kImageThreads, 6)

}  // namespace oldflame::kernels
