// Parameters of RoPE from tables of cosines and sines.
#pragma once

#include "../common/block_sizes.hpp"

namespace oldflame::kernels {

// The operands are indexed by row, and strides are in bytes.
struct RopeTableParams {
  struct Table {
    Address data;
    int64_t stride, place_stride;
  };

  Operand out, in, positions;
  int64_t out_stride, in_stride;
  Table cosines, sines;
  DType table_type;
  Divisor length;
  uint32_t count, pairs, places;
  bool interleaved;
};

}  // namespace oldflame::kernels
