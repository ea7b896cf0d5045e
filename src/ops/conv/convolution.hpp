// Convolution along one to three axes, with its backward passes for the input and for the filter.
// Types are as for Gemm. Any strides work, channels-last ones included, and the same call gives the
// same bits. An output may not overlap an input, but may be exactly the residual.
//
// Images are [x, (y, (z,)) channels, batches], and weights
// [taps in x, (y, (z,)) channels of a group in the windows' image, channels in the other image]:
// the shapes of PyTorch and ONNX, reversed.
#pragma once

#include "ops/gemm/gemm.hpp"

namespace oldflame::ops {

// A tap is an element of the filter, a place one of the output, and a step is the stride. Along
// each axis, x first, tap t at place p meets element p * step + t * dilation - padding. Elements
// outside the image are zeros. The tensors say how many taps, places and elements there are, so
// padding at the far end needs no number, and either end's may be negative.
struct Sliding {
  int axes = 2;
  std::array<int64_t, 3> step = {1, 1, 1};
  std::array<int64_t, 3> padding = {0, 0, 0};
  std::array<int64_t, 3> dilation = {1, 1, 1};
  int64_t groups = 1;
};

// out = activation(sums + bias + residual), where `out` has the places and `in` the elements.
struct Convolution {
  Tensor out;
  Tensor in;
  Tensor weights;
  Sliding sliding;
  std::optional<Tensor> bias = {};      // [channels of out]
  std::optional<Tensor> residual = {};  // shaped like `out`, or of extent 1 along any axes
  Activation activation = {};
  // The transposed convolution, which is also the gradient of the input: `in` has the places, and
  // `out` the elements. The weights are those of the convolution that it transposes.
  bool transposed = false;
  Method method = {};
};

Refusal refusal(const Convolution& op);
void run(Context& context, const Convolution& op);

// The gradient of a convolution's weights.
struct ConvolutionBackwardFilter {
  Tensor out;       // shaped like the weights
  Tensor elements;  // the convolution's input
  Tensor places;    // the gradient of its output. For a transposed convolution, exchange the two
  Sliding sliding;
  Method method = {};
};

Refusal refusal(const ConvolutionBackwardFilter& op);
void run(Context& context, const ConvolutionBackwardFilter& op);

}  // namespace oldflame::ops
