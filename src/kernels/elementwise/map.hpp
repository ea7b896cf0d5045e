// Parameters of the kernels that give a thread to an element, or a block to a row.
#pragma once

#include "../qgemm/handover.hpp"
#include "map_functions.hpp"

namespace oldflame::kernels {

inline constexpr int kPointwiseThreads = 256;
inline constexpr int kMaxRowThreads = 1024;

struct MapParams {
  Operand out, a, b;
  uint32_t count;  // of elements, or of vectors of four
  Unary unary;
  Binary binary;
  float alpha, beta;
};

// Copies, gathers and scatters. An item is what one thread moves. With `indices`, each row of items
// looks up an index, and each side moves by that index times its own step.
struct CopyParams {
  Operand out, in, indices;
  Divisor row_items;
  int64_t out_step, in_step;
  int64_t table_rows;
  int64_t in_element_stride;  // transfer_quantise
  uint32_t count;
  uint32_t unit_bytes;  // transfer_bytes: 2, 4, 8 or 16
  bool zero_bad_rows;   // an index outside the table gives zeros, where false drops the row
};

// The operands of these two are indexed by row.
struct NormParams {
  Operand out, in, weight, bias;
  uint32_t length;
  float epsilon;
  bool centre, unit_length;
  Handover next;
};

// ALiBi gives the first `plain_heads` heads, a power of two, one series of slopes, and the rest the
// odd terms of a series twice as fine.
struct Slopes {
  float log2_ratio;  // 0 makes every slope 1
  uint32_t plain_heads;
};

struct MaskedSoftmaxParams {
  Operand out, in, mask;
  Address sinks;
  Divisor queries, heads;
  uint32_t length;
  float scale;
  Slopes slopes;
};

}  // namespace oldflame::kernels
