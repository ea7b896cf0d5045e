// Parameters of the kernel that groups the tokens of a mixture of experts (MoE) by expert.
#pragma once

#include "../qgemm/operands.hpp"

namespace oldflame::kernels {

inline constexpr int kMaxExperts = 2048;
inline constexpr int32_t kIdleTile = INT32_MAX;
inline constexpr int kMoeSortThreads = 256;

struct MoeSortParams {
  Address tile_choices, columns;  // become a Routing's
  Matrices choices;               // for each slot and token
  Matrices out;                   // for the columns that become zeros
  Divisor slots;
  uint32_t rows, count, experts, tiles, tile_columns_log2;
};

}  // namespace oldflame::kernels
