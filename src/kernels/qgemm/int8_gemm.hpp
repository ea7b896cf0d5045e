// Parameters of the kernels for tensors that are quantised by a scale and a zero point.
#pragma once

#include "../elementwise/activation.hpp"
#include "../elementwise/map.hpp"

namespace oldflame::kernels {

struct QuantiseParams {
  Operand out, in, scale, zero;
  uint32_t count;
  float lowest, highest;  // of the codes
};

// Each block leaves 16 bytes at `partials`, and the last to finish merges them.
struct QuantisationRangeParams {
  Operand in;
  Address scale, zero, partials, ticket;
  uint32_t count, blocks;
};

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

inline constexpr int kInt8Threads = 256;
inline constexpr int kInt8Tile = 64;

struct Int8GemmParams {
  // One factor, as rows that run along the depth.
  struct Side {
    Operand batches;
    int64_t stride;
    uint32_t rows;
    uint32_t flip;  // makes the left factor's bytes unsigned, and the right one's signed
    int32_t shift;  // what that adds to each
    Operand zero, scale, bias;
  };

  Side left, right;
  Operand out, residual;
  Activation activation;
  uint32_t depth;
  Divisor left_parts, right_parts;  // of the grid
};

}  // namespace oldflame::kernels
