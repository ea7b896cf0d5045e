#pragma once

#include "ops/conv/convolution.hpp"

namespace oldflame::ops::gemm {

// With steps of 1, a transposed convolution is a plain one whose filter is flipped. The weights
// come to have negative strides.
inline void flip_filter(Tensor& weights, Sliding& s) {
  for (int axis = 0; axis < s.axes; ++axis) {
    const int64_t last = weights.extent[axis] - 1;
    weights.data += last * weights.stride[axis];
    weights.stride[axis] = -weights.stride[axis];
    s.padding[axis] = last * s.dilation[axis] - s.padding[axis];
  }
}

}  // namespace oldflame::ops::gemm
