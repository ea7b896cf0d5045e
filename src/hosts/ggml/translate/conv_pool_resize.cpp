// Rules for im2col, pooling and resizing.
#include <algorithm>

#include "ggml/translate/rules.hpp"

namespace oldflame::ggml {
namespace {

// The same memory, with one axis split in two. The faster of them has `inner` elements.
ops::Tensor split_axis(ops::Tensor tensor, int axis, int64_t inner) {
  if (inner < 1 || tensor.extent[axis] % inner != 0) {
    throw Declined("its channels or batches do not divide its tensors");
  }
  std::shift_right(tensor.extent.begin() + axis, tensor.extent.end(), 1);
  std::shift_right(tensor.stride.begin() + axis, tensor.stride.end(), 1);
  tensor.extent[axis] = inner;
  tensor.stride[axis] = tensor.stride[axis + 1];
  tensor.extent[axis + 1] /= inner;
  tensor.stride[axis + 1] *= inner;
  return tensor;
}

// The first source is the convolution's weights, of which only the shape is read. The parameters
// are runs of `run` words: steps, paddings, dilations.
ops::Im2col im2col_over(const Tensor& node, int axes, int run) {
  ops::Im2col op = {.out = operand(node), .in = source(node, 1), .axes = axes};
  for (int axis = 0; axis < axes; ++axis) {
    op.windows.at(axis) = {.taps = source(node, 0).extent[axis],
                           .step = node.parameters[axis],
                           .padding = node.parameters[run + axis],
                           .dilation = node.parameters[2 * run + axis]};
  }
  return op;
}

Step im2col(const Tensor& node) { return im2col_over(node, 1 + choice(node, 6, 2), 2); }

// The last axis of each tensor holds the batches too.
Step im2col_3d(const Tensor& node) {
  ops::Im2col op = im2col_over(node, 3, 3);
  op.in = split_axis(op.in, 3, node.parameters[9]);
  op.out = split_axis(op.out, 3, op.out.extent[3] / std::max<int64_t>(op.in.extent[4], 1));
  return op;
}

// The parameters are the kind, then runs of taps, steps and paddings.
template <int kAxes>
Step pool(const Tensor& node) {
  ops::Pool op = {.out = operand(node),
                  .in = source(node, 0),
                  .kind = choice(node, 0, 2) == 0 ? ops::PoolKind::kMax : ops::PoolKind::kMean,
                  .shape = {.divisor = 1}};
  for (int axis = 0; axis < kAxes; ++axis) {
    op.shape.windows.at(axis) = {.taps = node.parameters[1 + axis],
                                 .step = node.parameters[1 + kAxes + axis],
                                 .padding = node.parameters[1 + 2 * kAxes + axis]};
    op.shape.divisor *= node.parameters[1 + axis];
  }
  return op;
}

Step resize(const Tensor& node) {
  constexpr int kAlignCorners = 1 << 8;
  constexpr int kAntialias = 1 << 9;
  const int mode = node.parameters[0];
  ops::Resize op = {.out = operand(node), .in = source(node, 0)};
  ops::Resampling& how = op.resampling;
  switch (mode) {
    case 0:
    case 0 | kAlignCorners: how.filter = ops::Filter::kNearest; break;
    case 1:
    case 1 | kAlignCorners:
    case 1 | kAntialias: how.filter = ops::Filter::kLinear; break;
    case 2:
    case 2 | kAlignCorners: how.filter = ops::Filter::kCubic; break;
    default: decline_parameter(node, 0);
  }
  const bool align_corners = (mode & kAlignCorners) != 0;
  const double centre = align_corners || how.filter == ops::Filter::kNearest ? 0 : 0.5;
  how.exclude_outside = (mode & kAntialias) != 0;
  for (int axis = 0; axis < how.axes; ++axis) {
    const int64_t from = op.in.extent[axis];
    const int64_t to = op.out.extent[axis];
    const int ends = align_corners && from > 1 && to > 1 ? 1 : 0;
    const float scale = static_cast<float>(to - ends) / static_cast<float>(from - ends);
    how.maps.at(axis) = {.before = centre,
                         .over = scale,
                         .after = -centre,
                         .stretch = how.exclude_outside && to > 0 && scale < 1 ? 1 / scale : 1};
  }
  return op;
}

constexpr auto kConvPoolResizeRules = std::to_array<Rule>({
    {"IM2COL", im2col, 2, first_words(7)},
    {"IM2COL_3D", im2col_3d, 2, first_words(10)},
    {"POOL_1D", pool<1>, 1, first_words(3)},  // versions differ in how its padding counts
    {"POOL_2D", pool<2>, 1, first_words(7)},
    {"UPSCALE", resize, 1, words({0})},
});

}  // namespace

std::span<const Rule> conv_pool_resize_rules() { return kConvPoolResizeRules; }

}  // namespace oldflame::ggml
