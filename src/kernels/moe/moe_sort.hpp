// Parameters of the kernel that groups the tokens of a mixture of experts (MoE) by expert.
#pragma once

#include "../qgemm/operands.hpp"

namespace oldflame::kernels {

inline constexpr int kMaxExperts = 2048;
inline constexpr int32_t kIdleTile = INT32_MAX;
inline constexpr int kMoeSortThreads = 1024;

struct MoeSortParams {
  Address tile_choices, columns;  // become a Routing's
  Matrices choices;               // for each slot and token
  // Contiguous. The columns of negative choices become zeros.
  struct Result {
    Address data;
    uint32_t rows;
  } results[2];
  Divisor slots;
  uint32_t count, experts, tiles, tile_columns_log2;
};

}  // namespace oldflame::kernels
