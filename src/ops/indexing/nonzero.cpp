#include "ops/indexing/nonzero.hpp"

#include <algorithm>

#include "kernels/indexing/nonzero.hpp"
#include "ops/core/launching.hpp"

namespace oldflame::ops {

Refusal refusal(const Nonzero& op) {
  if (op.counts.type != DType::kI32 || (op.counts.elements() > 0 && !op.counts.is_contiguous())) {
    return refuse("counts", op.counts, "be contiguous I32");
  }
  if (op.out.type != DType::kI64 || op.out.rank() > 2 || op.out.extent[0] > kMaxRank ||
      op.out.extent[0] < op.counts.rank()) {
    return refuse("output", op.out, "be an I64 matrix with a column for each axis");
  }
  return refuse_if_too_many(std::max(op.counts.elements(), op.out.extent[1]));
}

void run(Context& context, const Nonzero& op) {
  require("nonzero", refusal(op));
  if (op.out.elements() == 0 || op.counts.elements() == 0) return;
  kernels::NonzeroParams p = {.out = op.out.data,
                              .counts = op.counts.data,
                              .axis_stride = op.out.stride[0],
                              .found_stride = op.out.stride[1],
                              .axes = static_cast<uint32_t>(op.out.extent[0]),
                              .count = static_cast<uint32_t>(op.counts.elements()),
                              .room = static_cast<uint32_t>(op.out.extent[1])};
  std::ranges::transform(op.counts.extent, p.extents, Divisor::of);
  context.launch({"nonzero", "nonzero"}, grid_of_items(p.count, 64), p);
}

}  // namespace oldflame::ops
