// The common 2-D depthwise convolutions, and the gradient of their filters. A thread takes a strip
// of eight output pixels (places), one below the other, whose windows share most of their elements.
#include "depthwise_2d.hpp"

#include "../gemm/epilogue.cuh"
#include "../gemm/operands.cuh"

namespace oldflame::kernels {

// Calls use<taps, step>().
DEVICE void with_window(const Depthwise2dParams& p, auto use) {
  if (p.step_y == 2) {
    if (p.taps_y == 3) return use.template operator()<3, 2>();
    return use.template operator()<5, 2>();
  }
  if (p.taps_y == 3) return use.template operator()<3, 1>();
  if (p.taps_y == 5) return use.template operator()<5, 1>();
  use.template operator()<7, 1>();
}

DEVICE uint32_t low_bits(int32_t count) { return (1U << min(max(count, 0), 31)) - 1; }

// Elements whose bit is clear are zeros. clang would find the addresses by multiplying.
template <int kCount>
DEVICE void fetch_down(auto read, Address next, int64_t stride, uint32_t bits,
                       uint32_t (&raw)[kCount]) {
  UNROLL for (int i = 0; i < kCount; ++i, next = opaque(next + stride)) {
    raw[i] = 0;
    if ((bits & 1U << i) != 0) raw[i] = read(next);
  }
}

// One column of places in a band of rows, a strip at a time.
struct Walker {
  DEVICE Walker(const Depthwise2dParams& p, uint32_t item) {
    const auto place = p.items.locate<uint32_t>(item);
    UNROLL for (int role = 0; role < kRoles; ++role)
      at[role] = p.data[role] + place.offset[role];
    x = place.coordinates % (1 << kStripCoordinateBits) + p.origin_x;
    const auto row = static_cast<int32_t>(place.coordinates >> kStripCoordinateBits);
    y = row * p.step_y + p.origin_y;
    rows_left = min(p.band_rows, p.rows - row);
  }

  // A bit for each element of the image, from the strip's first down, that is not padding.
  DEVICE uint32_t present(const Depthwise2dParams& p, uint32_t tap_x) const {
    const uint32_t rows = low_bits(p.height - y) & ~low_bits(-y);
    return x + tap_x * p.dilation_x < static_cast<uint32_t>(p.width) ? rows : 0;
  }

  // The roles from `first` to `last` have the places.
  DEVICE void descend(const Depthwise2dParams& p, int first, int last) {
    at[kLeft] += kStripRows * p.step_y * p.row_stride[kLeft];
    UNROLL for (int role = first; role <= last; ++role)
      at[role] += kStripRows * p.row_stride[role];
    y += kStripRows * p.step_y;
    rows_left -= kStripRows;
  }

  Address at[kRoles];
  int32_t x, y, rows_left;
};

// Rows past the end repeat the first.
struct RowOffsets {
  DEVICE uint32_t operator[](int i) const { return i < rows ? i * stride : 0; }

  uint32_t stride;
  int32_t rows;
};

KERNEL(kStripThreads, 6) depthwise_2d(Depthwise2dParams p, uint32_t first_block) {
  const uint32_t item = grid_thread_index(first_block);
  if (item >= p.items.count) return;
  NO_UNROLL for (Walker walker(p, item); walker.rows_left > 0;
                 walker.descend(p, kResult, kResidual)) {
    float sums[kStripRows] = {};
    with_window(p, [&]<int kTaps, int kStep>() INLINED {
      with_format(p.type[kLeft], [&](auto read, auto widen) INLINED {
        Address image = walker.at[kLeft];
        Address weights = walker.at[kRight];
        NO_UNROLL for (uint32_t tap_x = 0; tap_x < p.taps_x.value; ++tap_x) {
          uint32_t elements[(kStripRows - 1) * kStep + kTaps];
          uint32_t taps[kTaps];
          fetch_down(read, image, p.row_stride[kLeft], walker.present(p, tap_x), elements);
          fetch_down(read, weights, p.row_stride[kRight], ~0U, taps);
          UNROLL for (int i = 0; i < kTaps * kStripRows; ++i) {
            const int tap = i / kStripRows, row = i % kStripRows;
            sums[row] = fma(widen(elements[row * kStep + tap]), widen(taps[tap]), sums[row]);
          }
          image += p.tap_stride[kLeft];
          weights += p.tap_stride[kRight];
        }
      });
    });
    const auto offsets = [&](int role) INLINED {
      return RowOffsets{static_cast<uint32_t>(p.row_stride[role]),
                        role == kResult ? kStripRows : walker.rows_left};
    };
    epilogue(p, walker.at, sums, offsets, [&](int i) INLINED { return i < walker.rows_left; });
  }
}

// A block takes one column of one channel's taps.
KERNEL(kStripThreads, 6) depthwise_2d_backward_filter(Depthwise2dParams p, uint32_t first_block) {
  static_assert(kStripThreads == kThinThreads);
  uint32_t channel = block_index(first_block);
  const uint32_t tap_x = p.taps_x.take(channel);
  Float4 sums[2] = {};
  NO_UNROLL for (uint32_t item = thread_index(); item < p.items.count; item += kStripThreads) {
    Walker walker(p, item);
    walker.at[kLeft] += channel * p.channel_stride[kLeft] + tap_x * p.tap_stride[kLeft];
    walker.at[kRight] += channel * p.channel_stride[kRight];
    with_window(p, [&]<int kTaps, int kStep>() INLINED {
      with_format(p.type[kLeft], [&](auto read, auto widen) INLINED {
        NO_UNROLL for (; walker.rows_left > 0; walker.descend(p, kRight, kRight)) {
          uint32_t elements[(kStripRows - 1) * kStep + kTaps];
          uint32_t places[kStripRows];
          fetch_down(read, walker.at[kLeft], p.row_stride[kLeft], walker.present(p, tap_x),
                     elements);
          fetch_down(read, walker.at[kRight], p.row_stride[kRight], low_bits(walker.rows_left),
                     places);
          UNROLL for (int i = 0; i < kTaps * kStripRows; ++i) {
            const int tap = i % kTaps, row = i / kTaps;
            sums[tap / 4][tap % 4] =
                fma(widen(elements[row * kStep + tap]), widen(places[row]), sums[tap / 4][tap % 4]);
          }
        }
      });
    });
  }

  const Float4 own = sum_by_lane<1>(sums, 0);
  const Address column =
      p.data[kResult] + channel * p.channel_stride[kResult] + tap_x * p.tap_stride[kResult];
  UNROLL for (uint32_t i = 0; i < 4; ++i) {
    const uint32_t tap = 4 * thread_index() + i;
    if (tap < p.taps_y) store_real(p.type[kResult], column + tap * p.row_stride[kResult], own[i]);
  }
}

}  // namespace oldflame::kernels
