// Plans a row chain: the norms, sums and gathers that lead up to GEMVs, done by one block a row.
#pragma once

#include <vector>

#include "kernels/norm/row_chain.hpp"
#include "ops/fusion/sequencer.hpp"

namespace oldflame::ops {

struct PlannedChain {
  bool writes(const Tensor& tensor) const;
  // The chain then hands nothing over.
  void drop_last();

  kernels::RowChain params = {};
  int64_t rows = 0;
  HandedInput next;
  std::vector<Tensor> results;
};

// From step `ahead` on. It has no steps unless GEMVs take the last one's result.
PlannedChain plan_row_chain(Sequencer& sequencer, size_t ahead);

}  // namespace oldflame::ops
