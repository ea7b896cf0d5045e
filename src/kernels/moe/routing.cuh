// Reads the MoE routing tables, which send each tile of columns to its expert.
#pragma once

#include "../common/primitives.cuh"
#include "../qgemm/operands.hpp"

namespace oldflame::kernels {

DEVICE bool is_routed(const Routing& routing) { return routing.choices.data != 0; }

struct Expert {
  DEVICE Expert(const Routing& routing, uint32_t tile, uint32_t batch) {
    const uint32_t choice = fetch1(routing.choices.at(tile, batch));
    gives_zeros = static_cast<int32_t>(choice) < 0;
    index = gives_zeros ? 0 : choice - routing.first_expert;
    is_idle = index >= routing.experts;
  }

  uint32_t index;    // among this launch's experts
  bool is_idle;      // it is none of them
  bool gives_zeros;  // never so for sorted columns
};

// The column that has this place in the tiles. An empty place gives a number past all columns.
DEVICE uint32_t column_at(const Routing& routing, uint32_t place) {
  return routing.columns != 0 ? fetch1(routing.columns + 4 * place) : place;
}

}  // namespace oldflame::kernels
