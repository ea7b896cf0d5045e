// A thread's pixel. Taking four channels spreads the cost of finding it and its window, which is
// mostly integer multiplies, at a sixth of Kepler's FP32 rate.
#pragma once

#include "atomics.cuh"
#include "chunk.cuh"
#include "pixel.hpp"

namespace oldflame::kernels {

template <typename T, int kChannels = kThreadChannels>
using Channels = Chunk<T, 1, kChannels>;

struct Pixel {
  DEVICE Pixel(const PixelWalk& walk, uint32_t first_block)
      : batch(grid_thread_index(first_block)) {
    present = batch < walk.threads;
    const auto take = [&](const Divisor& radix)
                          INLINED { return radix.value == 1 ? 0 : radix.take(batch); };
    channel = take(walk.lead);
    UNROLL for (int a = 0; a < kImageAxes; ++a)
      at[a] = take(walk.extent[a]);
    channel += take(walk.trail);
    spacing = walk.spacing;
    UNROLL for (int k = 1; k < kThreadChannels; ++k) {
      channels += int{channel + k * spacing < walk.channels};
    }
  }

  // This thread's channels at the image's first pixel, and at its own.
  DEVICE Run origin(const Image& image) const {
    return {channel * image.channel_step + batch * image.batch_step, spacing * image.channel_step,
            channels};
  }
  DEVICE uint32_t offset(const Image& image) const {
    return at[0] * image.step[0] + at[1] * image.step[1] + at[2] * image.step[2];
  }
  DEVICE Run own(const Image& image) const;

  uint32_t at[kImageAxes];
  uint32_t channel, batch, spacing;
  int32_t channels = 1;
  bool present;
};

DEVICE Run operator+(Run run, uint32_t offset) { return {run.first + offset, run.step, run.count}; }
DEVICE Run Pixel::own(const Image& image) const { return origin(image) + offset(image); }

template <typename T>
DEVICE void add_weighted(Channels<T>& sums, T weight, const Image& image, Run at) {
  Channels<T> values;
  values.read(image.elements, at);
  sums.each([&](T sum, int k, int) INLINED { return fma(weight, values[k][0], sum); });
}

// To an F32 or F64 image.
template <typename T>
DEVICE void accumulate(const Image& image, uint32_t offset, T value) {
  atomic_add(image.elements.data + sizeof(T) * offset, value);
}

template <typename T>
DEVICE void spread(const Channels<T>& values, T weight, const Image& image, Run at) {
  UNROLL for (int k = 0; k < kThreadChannels; ++k) {
    if (k < at.count) accumulate<T>(image, at[k], values[k][0] * weight);
  }
}

DEVICE float floor(float x) { return __builtin_floorf(x); }
DEVICE double floor(double x) { return __builtin_floor(x); }

// Of any number, NaN included, within limits that leave room to add a filter's reach.
template <typename T>
DEVICE int32_t floor_to_int(T x) {
  constexpr T kLimit = 1 << 30;
  return static_cast<int32_t>(floor(x > -kLimit ? (x < kLimit ? x : kLimit) : -kLimit));
}

DEVICE int32_t clamp_index(int32_t index, uint32_t extent) {
  return max(min(index, static_cast<int32_t>(extent) - 1), 0);
}

// Keys's cubic, whose slope at 1 is `a`, at a distance from 0 to 2.
template <typename T>
DEVICE T cubic(T d, T a) {
  return d < 1 ? ((a + 2) * d - (a + 3)) * d * d + 1 : a * (d - 1) * (d - 2) * (d - 2);
}

}  // namespace oldflame::kernels
