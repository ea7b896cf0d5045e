// Parameters of the NLL loss.
#pragma once

#include "../common/lines.hpp"

namespace oldflame::kernels {

inline constexpr int kLossThreads = 256;

struct NllLossParams {
  Operand targets, losses, scores;  // by target; of a gradient, the last two are gradients
  int64_t class_stride, classes, ignored;
  Vector weight, total_weight;
  Address partials, ticket;  // 16 bytes for each block
  uint32_t count, blocks;
  bool reduce, mean;
};

}  // namespace oldflame::kernels
