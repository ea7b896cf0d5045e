#include "ops/core/splitting.hpp"

#include <algorithm>
#include <numeric>

#include "ops/core/launching.hpp"

namespace oldflame::ops {

Refusal refuse_unless_pieces_fit(const Tensor& job, Axes whole) {
  int64_t elements = 1;
  for (int axis = 0; axis < kMaxRank; ++axis) elements *= whole[axis] ? job.extent[axis] : 1;
  return refuse_if_too_many(elements);
}

std::optional<Cut> Cut::of(std::span<const Tensor> tensors, int64_t limit, Axes whole) {
  if (tensors[0].elements() < limit) return {};
  for (int axis = kMaxRank - 1; axis >= 0; --axis) {
    const int64_t extent = tensors[0].extent[axis];
    if (whole[axis] || extent == 1) continue;
    // Each piece starts where all the repeating tensors start again, or else is a single index.
    int64_t period = 1;
    for (const Tensor& tensor : tensors) {
      if (tensor.extent[axis] < extent) period = std::lcm(period, tensor.extent[axis]);
    }
    if (period == extent) return Cut{axis, extent, 1};
    // A cut through a row leaves both parts aligned.
    if (axis == 0 && extent > 32 * period) period *= 16;
    return Cut{axis, extent, round_up(divide_up(extent, 2), period)};
  }
  return {};
}

Tensor Cut::piece_of(const Tensor& tensor, int64_t first) const {
  const int64_t own = tensor.extent[axis];
  return tensor.slice(axis, first % own, std::min({own, step, extent - first}));
}

}  // namespace oldflame::ops
