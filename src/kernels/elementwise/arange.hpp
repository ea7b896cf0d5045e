// Parameters of the kernels that choose each element by its coordinates.
#pragma once

#include "map.hpp"

namespace oldflame::kernels {

struct ArangeParams {
  Operand out;
  uint32_t count;
  float first, step;
};

struct TrilTriuParams {
  Operand out, in;
  Divisor columns, rows;
  uint32_t count;
  int32_t lowest, highest;
  float outside;
};

struct AddExpertBiasParams {
  Operand out, in, indices;
  Address table;
  int64_t table_stride;
  Divisor length;
  uint32_t table_rows, count;
};

}  // namespace oldflame::kernels
