// Parameters of im2col for images of bytes.
#pragma once

#include "../common/block_sizes.hpp"

namespace oldflame::kernels {

// Offsets into the image are in bytes, and wrap.
struct Im2colInt8Params {
  struct Axis {
    Divisor taps, places;
    uint32_t extent = 1, step = 1, dilation = 1, padding = 0;
    uint32_t span, stride;
    uint32_t carry;  // from beyond its last tap, to the next tap of the next axis
  };

  Address out, in, zero;
  Axis axes[3];
  Divisor places, runs;  // of an image, and of 16 bytes in a patch
  uint32_t count, channels, channel_stride;
};

}  // namespace oldflame::kernels
