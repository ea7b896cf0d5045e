// Parameters of the kernels that choose each element by its coordinates.
#pragma once

#include "pointwise.hpp"

namespace oldflame::kernels {

inline constexpr int kPaddedAxes = 4;

struct RampParams {
  Operand out;
  uint32_t count;
  float first, step;
};

struct PadParams {
  struct Axis {
    Divisor out_extent, in_extent;
    int32_t shift;  // from an index of the output to one of the input; not negative if `wrap`
    int64_t stride;
  };

  Operand out;
  Address in;
  Axis axes[kPaddedAxes];
  uint32_t count;
  DType in_type;
  bool wrap;
};

struct BandParams {
  Operand out, in;
  Divisor columns, rows;
  uint32_t count;
  int32_t lowest, highest;
  float outside;
};

struct AddRowsParams {
  Operand out, in, indices;
  Address table;
  int64_t table_stride;
  Divisor length;
  uint32_t table_rows, count;
};

}  // namespace oldflame::kernels
