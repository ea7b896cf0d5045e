// embedding_bag, for real tables.
#pragma once

#include <optional>

#include "ops/core/operation.hpp"

namespace oldflame::ops {

enum class BagPooling { kSum, kMean, kMax };

// Pools bags of rows of a real table. Bag b has the indices from offsets[b] up to the next offset,
// or to the end. Bad indices and `skipped` are left out, and an empty bag gives zeros.
struct EmbeddingBag {
  BagPooling pooling;
  Tensor out;  // [columns, bags]
  Tensor table;
  Tensor indices, offsets;        // vectors. These and the two below are all I64 or all I32
  Tensor sizes;                   // [bags]: gets how many rows each pooled
  std::optional<Tensor> winners;  // for kMax, as `out`: gets the row of each maximum
  std::optional<Tensor> weights;  // one for each index, of the table's type
  int64_t skipped = -1;
};

Refusal refusal(const EmbeddingBag& op);
void run(Context& context, const EmbeddingBag& op);

}  // namespace oldflame::ops
