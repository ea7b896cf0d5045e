// Deformable convolution: an im2col that GridSample makes, and then a GEMM.
#include "onnxruntime/arithmetic.hpp"
#include "onnxruntime/arrays.hpp"
#include "onnxruntime/gemm.hpp"
#include "onnxruntime/operator.hpp"
#include "onnxruntime/window.hpp"
#include "ops/vision/grid_sample.hpp"

namespace oldflame::onnx {
namespace {

// The columns hold the image once for each tap, so they are made in pieces of this size.
constexpr int64_t kMostColumnBytes = 64 << 20;

// From offsets of [images, taps, axes, places], where each tap reads as GridSample takes it:
// [images, taps, places, axes], with x first and the image's edges at -1 and 1.
Value sampling_grid(Call& c, const Value& offsets, const WindowGeometry& geometry,
                    const Ints& places) {
  const int axes = geometry.axes;
  const DType type = offsets.type == DType::kF64 ? DType::kF64 : DType::kF32;
  const Value grid = c.empty(type, offsets.shape);
  const Ints spread = Ints{offsets.shape[0]} + geometry.taps + places;
  for (int axis = 0; axis < axes; ++axis) {
    const ops::Tensor out = c(reshape(c, grid.at(2, axes - 1 - axis), spread));
    ops::Coordinate regular;
    regular.step[axes - 1 - axis] = geometry.steps[axis];
    regular.step[2 * axes - 1 - axis] = geometry.dilations[axis];
    c.run(
        ops::Pointwise{Function::kAdd, out, {c(reshape(c, offsets.at(2, axis), spread)), regular}});
    const double pixel = 2 / static_cast<double>(geometry.extents[axis]);
    const double first = (0.5 - static_cast<double>(geometry.pads[axis])) * pixel - 1;
    c.run(ops::Pointwise{Function::kAddScaled, out, {first, out, pixel}});
  }
  return grid.swapped(2, 3);
}

// Fills columns of [images, channels, taps, places].
void sample(Call& c, const Value& columns, const Value& images, const Value& grid) {
  const int axes = images.rank() - 2;
  c.run(ops::GridSample{c(axes == 2 ? columns : columns.unsqueezed(2)),
                        c(images),
                        {c(axes == 2 ? grid : grid.unsqueezed(1)), axes}});
}

void op_deform_conv(Call& c) {
  const Value x = c.in(0), weights = c.in(1), offsets = c.in(2), bias = c.in(3), mask = c.in(4);
  WindowGeometry geometry(c.node, x.shape, part_of(weights.shape, 2, weights.rank()));
  const int64_t groups = c.node.integer("group", 1), fields = c.node.integer("offset_group", 1);
  const int64_t batches = x.shape[0], channels = x.shape[1], filters = weights.shape[0];
  require(groups > 0 && fields > 0 && channels == weights.shape[1] * groups &&
              filters % groups == 0 && channels % fields == 0 && geometry.axes > 1,
          "an input of shape {} does not fit the weights {} in {} groups and {} groups of offsets",
          x.shape, weights.shape, groups, fields);
  const Ints places = geometry.places();
  const int64_t taps = product(geometry.taps), count = product(places), images = batches * fields;
  for (const auto& [name, given, wanted] :
       {std::tuple("offsets", offsets, Ints{batches, fields * taps * geometry.axes} + places),
        std::tuple("mask", mask, Ints{batches, fields * taps} + places),
        std::tuple("bias", bias, Ints{filters})}) {
    require(!given || given.shape == wanted, "the {} must have the shape {}, and not {}", name,
            wanted, given.shape);
  }
  const Value out = c.output(0, x.type, Ints{batches, filters} + places);
  if (out.elements() == 0) return;

  const int64_t rows = filters / groups, depth = weights.shape[1] * taps;
  const Value results = reshape(c, out, {batches, groups, rows, count});
  const Value matrices = reshape(c, weights, {groups, rows, depth});
  const Value addend = bias ? reshape(c, bias, {groups, rows, 1}) : bias;
  const Value factors = mask ? reshape(c, mask, {images, 1, taps, count}) : mask;
  const Value planes = reshape(c, x, Ints{images, channels / fields} + geometry.extents);
  const Value grid =
      sampling_grid(c, reshape(c, offsets, {images, taps, geometry.axes, count}), geometry, places);
  const int64_t place_bytes = std::max<int64_t>(batches * channels * taps * size_of(x.type), 1);
  const int64_t piece = std::clamp<int64_t>(kMostColumnBytes / place_bytes, 1, count);
  const Value room = c.empty(x.type, {images * channels / fields * taps * piece});
  for (int64_t first = 0; first < count; first += piece) {
    const int64_t some = std::min(piece, count - first);
    const Ints shape = {images, channels / fields, taps, some};
    const Value columns = reshape(c, room.sliced(0, 0, product(shape)), shape);
    sample(c, columns, planes, grid.sliced(2, first, some));
    if (mask) {
      c.run(ops::Pointwise{
          Function::kMul, c(columns), {c(columns), c(factors.sliced(3, first, some))}});
    }
    c.run(ops::Gemm{.out = c(results.sliced(3, first, some)),
                    .a = c(matrices),
                    .b = c(reshape(c, columns, {batches, groups, depth, some})),
                    .addend = c.optional(addend),
                    .method = kSumsInFp32});
  }
}

ops::Refusal refuse_deform_conv(const Node& node, const Graph& graph) {
  const std::optional<Ints>& shape = graph.edges[node.inputs[1]].shape;
  if (!shape || shape->size() == 4 || shape->size() == 5) return {};
  return "its windows have neither two axes nor three";
}

constexpr Operator kDeformConvOperators[] = {
    {"DeformConv", op_deform_conv, Takes::kReals, 1, refuse_deform_conv}};

}  // namespace

Operators deform_conv_operators() { return kDeformConvOperators; }

}  // namespace oldflame::onnx
