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

DEVICE void report_index(const IndexOperand& operand, int64_t given) {
  if (swap_if_equal(operand.report, 0U, operand.check) == 0) {
    store(operand.report + __builtin_offsetof(BadIndexReport, value), given);
  }
}

// The address of item i in the table, or kNowhere.
DEVICE Address place_of(const GatherScatterParams& p, uint32_t i) {
  Address place = p.origin.at(i);
  NO_UNROLL for (uint32_t k = 0; k < p.index_count; ++k) {
    const IndexOperand& operand = p.indices[k];
    const int64_t given = load_index(operand.indices.type, operand.indices.at(i));
    int64_t index = given;
    if (given == operand.ignored || !resolve(operand, index)) {
      if (operand.report != 0) report_index(operand, given);
      return kNowhere;
    }
    place += index * operand.stride;
  }
  return place;
}

}  // namespace oldflame::kernels
