// Parameters of the argsort and top-k of short rows.
#pragma once

#include "../common/block_sizes.hpp"

namespace oldflame::kernels {

inline constexpr int kMaxArgsortThreads = 256;

// Element i of row r has the flat index r * length + i.
struct ArgsortParams {
  Operand out, in;
  Divisor row_blocks;
  uint32_t length;
  uint32_t kept;  // the output's row length
  bool descending;
};

}  // namespace oldflame::kernels
