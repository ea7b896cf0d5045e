// Parameters of 2-D depthwise convolution, in which a thread walks down one column of the output.
#pragma once

#include "../gemm/implicit_gemm.hpp"

namespace oldflame::kernels {

inline constexpr int kStripRows = 8;
inline constexpr int kStripThreads = 128;
// Of an item's coordinates, the low bits say where its windows start in x, and the others its
// first row of places.
inline constexpr int kStripCoordinateBits = 16;

// Of the window along y, for which the kernels are compiled.
constexpr bool depthwise_2d_takes(int64_t taps, int64_t step) {
  return step == 1 ? taps == 3 || taps == 5 || taps == 7 : step == 2 && (taps == 3 || taps == 5);
}

// The left tensor is the image. For a convolution the right one has the weights; for their
// gradient it has the places, and the result the weights.
struct Depthwise2dParams {
  Address data[kRoles];
  DType type[kRoles];
  uint64_t alpha, beta;
  Activation activation;

  Index items;  // columns, bands of rows, images, and for a convolution channels
  // To the next channel, the next row or tap in y, and the next tap in x.
  int64_t channel_stride[kRoles], row_stride[kRoles], tap_stride[kRoles];
  Divisor taps_x;
  uint32_t dilation_x, taps_y, step_y;
  int32_t origin_x, origin_y, width, height;  // of the image
  int32_t rows, band_rows;                    // of places
};

}  // namespace oldflame::kernels
