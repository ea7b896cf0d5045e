// Parameters of a row chain: the norms, sums and gathers between two GEMVs, done by one block.
#pragma once

#include "../qgemm/handover.hpp"

namespace oldflame::kernels {

// F32 rows of whole, aligned vectors.
struct ChainRows {
  Address data;  // 0 if absent
  int64_t stride;

  constexpr Address at(uint32_t row) const { return data + row * stride; }
};

// out = (in, or its norm) * scale * factor * weight + addend
struct ChainStep {
  ChainRows out, in, weight, addend;
  Address index;   // if present, an I32 that chooses among the `rows` of `in`
  Address factor;  // if present, one float
  uint32_t rows;
  float scale = 1;
  float epsilon;
  bool normalises, centre;
  bool follows;  // `in` is the last step's `out`, whose squares that step has summed
};

inline constexpr int kMaxChainSteps = 6;

struct RowChain {
  ChainStep steps[kMaxChainSteps];
  uint32_t count;
  uint32_t length;
  Handovers next;  // for the last step's result
};

}  // namespace oldflame::kernels
