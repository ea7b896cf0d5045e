// Max, average and Lp pooling over the first one to three axes of [x, (y, (z,)) channels, batches].
// Tensors have any strides, and are all F64, or each any of F32, F16 and BF16.
#pragma once

#include "ops/conv/window.hpp"
#include "ops/core/operation.hpp"

namespace oldflame::ops {

enum class PoolKind {
  kMax,  // NaN wins; among equals, the first
  kMean,
  kLpNorm,  // (sum of |x|^power)^(1 / power)
};

// The output's extents say how many places there are, so a last window may hang over the padding.
struct PoolWindows {
  int axes = 2;
  std::array<Window, 3> windows;  // their padding is that before the first element
  std::array<int64_t, 3> padding_after = {};
  // Ignores the windows: place p of m covers from floor(p n / m) to ceil((p + 1) n / m).
  bool adaptive = false;
  bool count_padding = true;  // in the mean's divisor
  int64_t divisor = 0;        // if not 0, of every mean
};

// How an element of the input is numbered.
enum class Numbering {
  kInChannel,   // x fastest, starting afresh in each channel
  kInTensor,    // x fastest, running on through channels and batches
  kTransposed,  // as kInTensor, but with x slowest within a channel
};

struct Pool {
  Tensor out;
  Tensor in;
  PoolKind kind = PoolKind::kMax;
  PoolWindows shape;
  double power = 2;
  std::optional<Tensor> indices;  // I64, shaped as `out`: where each maximum was
  Numbering numbering = Numbering::kInChannel;
};

Refusal refusal(const Pool& op);
void run(Context& context, const Pool& op);

// Of max pooling if there are `indices`, numbered in their channel; else of average pooling.
struct PoolBackward {
  Tensor in_gradient;
  Tensor out_gradient;
  PoolWindows shape;
  std::optional<Tensor> indices;
};

Refusal refusal(const PoolBackward& op);
void run(Context& context, const PoolBackward& op);

}  // namespace oldflame::ops
