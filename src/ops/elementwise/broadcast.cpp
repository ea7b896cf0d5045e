#include "ops/elementwise/broadcast.hpp"

#include <cstdlib>

#include "ops/core/launching.hpp"

namespace oldflame::ops {

Refusal refuse_unless_it_fills(const Tensor& tensor, const Tensor& out) {
  if (is_quantised(tensor.type)) return refuse("tensor", tensor, "not be quantised");
  for (int axis = 0; axis < kMaxRank; ++axis) {
    if (tensor.extent[axis] != 1 && tensor.extent[axis] != out.extent[axis]) {
      return refuse("input", tensor, "broadcast to the output, " + describe(out));
    }
  }
  return {};
}

Tensor broadcast(Tensor tensor, const Extents& shape) {
  for (int axis = 0; axis < kMaxRank; ++axis) {
    if (tensor.extent[axis] != shape[axis]) tensor.stride[axis] = 0;
  }
  tensor.extent = shape;
  return tensor;
}

void simplify(std::span<Tensor> tensors) {
  const Tensor first = tensors[0];
  std::array<int, kMaxRank> order = {};
  int rank = 0;
  for (int axis = 0; axis < kMaxRank; ++axis) {
    if (first.extent[axis] == 1) continue;
    int place = rank++;
    for (; place > 0 && std::abs(first.stride[order[place - 1]]) > std::abs(first.stride[axis]);
         --place) {
      order[place] = order[place - 1];
    }
    order[place] = axis;
  }

  Extents shape = Tensor().extent;
  int kept = 0;
  for (int place = 0; place < rank; ++place) {
    const int axis = order[place];
    const bool follows =
        kept > 0 && std::ranges::all_of(tensors, [&](const Tensor& tensor) {
          return tensor.stride[axis] == tensor.stride[order[kept - 1]] * shape[kept - 1];
        });
    if (!follows) order[kept++] = axis;
    shape[kept - 1] *= first.extent[axis];
  }
  for (Tensor& tensor : tensors) {
    Extents stride = {kernels::block_size(tensor.type).bytes};
    for (int axis = 0; axis < kept; ++axis) stride[axis] = tensor.stride[order[axis]];
    tensor.extent = shape;
    tensor.stride = stride;
  }
}

}  // namespace oldflame::ops
