// Operators that only look at shapes, or that look at the same elements in another way.
#include <algorithm>
#include <numeric>

#include "onnxruntime/arrays.hpp"
#include "onnxruntime/operator.hpp"

namespace oldflame::onnx {
namespace {

int64_t clamped_index(int64_t index, int64_t extent, int64_t least, int64_t most) {
  return std::max(least, std::min(index < 0 ? index + extent : index, most));
}

void op_shape(Call& c) {
  const Value x = c.in(0);
  const int64_t first = clamped_index(c.node.integer("start"), x.rank(), 0, x.rank());
  const int64_t end = clamped_index(c.node.integer("end", x.rank()), x.rank(), first, x.rank());
  c.set(0, list(part_of(x.shape, first, end)));
}

void op_reshape(Call& c) {
  const Ints shape = reshaped(c.in(0).shape, c.ints(c.in(1)), c.node.integer("allowzero") != 0);
  c.set(0, reshape(c, c.in(0), shape));
}

void op_flatten(Call& c) {
  const Value x = c.in(0);
  const int64_t axis = c.node.integer("axis", 1);
  c.set(0, as_matrix(c, x, axis == x.rank() ? axis : axis_in(axis, x.rank())));
}

void op_squeeze(Call& c) {
  Value x = c.in(0);
  const Ints axes = c.ints(1, "axes");
  const std::vector<bool> named = axes_among(axes, x.rank());
  for (int axis = x.rank() - 1; axis >= 0; --axis) {
    require(!named[axis] || x.shape[axis] == 1, "axis {} of {} is not 1", axis, c.in(0).shape);
    if (axes.empty() ? x.shape[axis] == 1 : named[axis]) x = x.at(axis, 0);
  }
  c.set(0, x);
}

void op_unsqueeze(Call& c) {
  Value x = c.in(0);
  const Ints axes = c.ints(1, "axes");
  const std::vector<bool> named = axes_among(axes, x.rank() + axes.size());
  require(std::ranges::count(named, true) == std::ssize(axes), "the axes {} repeat", axes);
  for (size_t axis = 0; axis < named.size(); ++axis) {
    if (named[axis]) x = x.unsqueezed(axis);
  }
  c.set(0, x);
}

void op_transpose(Call& c) {
  Ints reversed(c.in(0).rank());
  std::iota(reversed.rbegin(), reversed.rend(), 0);
  c.set(0, c.in(0).permuted(c.node.integers("perm", reversed)));
}

void op_slice(Call& c) {
  Value x = c.in(0);
  const Ints starts = c.ints(1, "starts"), ends = c.ints(2, "ends");
  const Ints axes = c.ints(3, "axes"), steps = c.ints(4, "steps");
  const size_t count = starts.size();
  require(ends.size() == count && (axes.empty() || axes.size() == count) &&
              (steps.empty() || steps.size() == count),
          "starts, ends, axes and steps must be equally long");
  for (size_t i = 0; i < count; ++i) {
    const int64_t axis = axes.empty() ? static_cast<int64_t>(i) : axes[i];
    const int64_t extent = x.extent(axis);
    const int64_t step = steps.empty() ? 1 : std::clamp(steps[i], -extent - 1, extent + 1);
    require(step != 0, "a step is 0");
    if (extent == 0) continue;
    const int64_t back = step < 0 ? 1 : 0;
    const int64_t first = clamped_index(starts[i], extent, 0, extent - back);
    const int64_t end = clamped_index(ends[i], extent, -back, extent - back);
    const int64_t span = std::max<int64_t>(step < 0 ? first - end : end - first, 0);
    x = x.sliced(axis, first, (span + std::abs(step) - 1) / std::abs(step), step);
  }
  c.set(0, forwards(c, x));
}

void op_split(Call& c) {
  const Value x = c.in(0);
  const int64_t axis = c.node.integer("axis"), extent = x.extent(axis);
  const int64_t parts = std::ssize(c.node.outputs);
  Ints sizes = c.ints(1, "split");
  if (sizes.empty()) {
    sizes.assign(parts, (extent + parts - 1) / parts);
    if (c.node.has("num_outputs")) sizes.back() = extent - sizes[0] * (parts - 1);
  }
  require(std::ssize(sizes) == parts && std::reduce(sizes.begin(), sizes.end()) == extent,
          "axis {} of {} cannot be split into {} parts of {}", axis, x.shape, parts, sizes);
  int64_t first = 0;
  for (int64_t i = 0; i < parts; first += sizes[i++]) c.set(i, x.sliced(axis, first, sizes[i]));
}

void op_expand(Call& c) {
  const Ints shape = broadcast(c.in(0).shape, c.ints(c.in(1)));
  product(shape);
  c.set(0, c.in(0).stretched(shape));
}

void op_constant_of_shape(Call& c) {
  const Value given = c.node.attribute("value").tensor;
  const Ints shape = c.ints(c.in(0));
  product(shape);
  c.set(0, (given ? reshape(c, given, {}) : scalar(DType::kF32, 0)).stretched(shape));
}

void op_bit_cast(Call& c) {
  Value x = c.in(0);
  const DType type = c.output_type(0);
  require(size_of(type) == size_of(x.type), "the two types must be equally wide");
  x.type = type;
  c.set(0, x);
}

constexpr Operator kViewOperators[] = {
    {"Identity", [](Call& c) { c.set(0, c.in(0)); }},
    {"Shape", op_shape},
    {"Size", [](Call& c) { c.set(0, list({c.in(0).elements()}).at(0, 0)); }},
    {"Reshape", op_reshape, Takes::kAll, 5},
    {"Flatten", op_flatten},
    {"Squeeze", op_squeeze},
    {"Unsqueeze", op_unsqueeze},
    {"Transpose", op_transpose},
    {"Slice", op_slice},
    {"Split", op_split, Takes::kAll, 2},
    {"Expand", op_expand},
    {"ConstantOfShape", op_constant_of_shape},
    {"BitCast", op_bit_cast},
};

}  // namespace

Operators view_operators() { return kViewOperators; }

}  // namespace oldflame::onnx
