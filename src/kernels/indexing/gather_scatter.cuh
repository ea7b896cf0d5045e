// The index arithmetic of gather and scatter.
#pragma once

#include "../common/bits.cuh"
#include "gather_scatter.hpp"

namespace oldflame::kernels {

// Turns `index` into a count from the start, and says whether that is in range.
DEVICE bool resolve(const IndexOperand& operand, int64_t& index) {
  if (index < 0) index += operand.wrap;
  return static_cast<uint64_t>(index) < static_cast<uint64_t>(operand.size);
}

// The address of item i in the table, or kNowhere.
DEVICE Address place_of(const GatherScatterParams& p, uint32_t i) {
  Address place = p.origin.at(i);
  NO_UNROLL for (uint32_t k = 0; k < p.index_count; ++k) {
    const IndexOperand& operand = p.indices[k];
    int64_t index = load_index(operand.indices.type, operand.indices.at(i));
    if (index == operand.ignored || !resolve(operand, index)) return kNowhere;
    place += index * operand.stride;
  }
  return place;
}

}  // namespace oldflame::kernels
