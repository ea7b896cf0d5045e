// Operators that join, pad, repeat or rearrange.
#include <algorithm>
#include <cmath>

#include "onnxruntime/arithmetic.hpp"
#include "onnxruntime/arrays.hpp"
#include "onnxruntime/operator.hpp"

namespace oldflame::onnx {
namespace {

// Longer ranges are not shapes.
constexpr int64_t kLongestHostRange = 64;

Ints all_axes_unless(Ints axes, const Value& x) {
  return axes.empty() ? iota(x.rank()).read<int64_t>() : std::move(axes);
}

// ONNX Runtime may transpose a cache, extend it and transpose it back. Those two cost nothing if
// the result keeps the layout of its largest part.
void op_concat(Call& c) {
  std::vector<Value> parts = c.inputs();
  const Value largest = std::ranges::max(parts, {}, &Value::elements);
  const int axis = axis_in(c.node.integer("axis"), largest.rank());
  Ints order = iota(largest.rank()).read<int64_t>(), back = order;
  std::ranges::sort(order, std::greater(),
                    [&](int64_t i) { return std::pair(largest.strides[i], -i); });
  if (largest.is_dense() || !largest.permuted(order).is_dense()) {
    concat(c, parts, axis, 0);
    return;
  }
  for (int i = 0; i < largest.rank(); ++i) back[order[i]] = i;
  for (Value& part : parts) part = part.permuted(order);
  c.set(0, concat(c, parts, back[axis]).permuted(back));
}

void op_tile(Call& c) {
  Value x = c.in(0);
  const Ints repeats = c.ints(c.in(1));
  require(std::ssize(repeats) == x.rank(), "{} are no repeats for the shape {}", repeats, x.shape);
  for (int axis = x.rank() - 1; axis >= 0; --axis) {
    if (repeats[axis] == 1) continue;
    Ints apart = x.unsqueezed(axis).shape, merged = x.shape;
    apart[axis] = repeats[axis];
    merged[axis] = product({repeats[axis], x.shape[axis]});
    x = reshape(c, x.unsqueezed(axis).stretched(apart), merged);
  }
  c.set(0, x);
}

void op_pad(Call& c) {
  Value x = c.in(0);
  const Ints pads = c.ints(1, "pads"), axes = all_axes_unless(c.ints(3, "axes"), x);
  require(pads.size() == 2 * axes.size(), "{} are no pads for {} axes", pads, axes.size());
  const auto border = c.node.choice<ops::Border>("mode", {{"constant", ops::Border::kConstant},
                                                          {"reflect", ops::Border::kReflect},
                                                          {"edge", ops::Border::kRepeat},
                                                          {"wrap", ops::Border::kWrap}});
  // Cropping comes first, so a border mirrors what is left.
  Ints before(x.rank()), after(x.rank());
  for (size_t i = 0; i < axes.size(); ++i) {
    const int axis = axis_in(axes[i], x.rank());
    const int64_t ahead = pads[i], behind = pads[axes.size() + i];
    const bool mirrors = border != ops::Border::kConstant;
    before[axis] = mirrors ? std::max<int64_t>(ahead, 0) : ahead;
    after[axis] = mirrors ? std::max<int64_t>(behind, 0) : behind;
    x = x.sliced(axis, before[axis] - ahead,
                 x.shape[axis] + (ahead - before[axis]) + (behind - after[axis]));
  }
  const Value constant = c.has(2) ? c.in(2) : scalar(x.type, c.node.real("value"));
  c.set(0, pad(c, x, before, after, border, constant));
}

void op_centre_crop_pad(Call& c) {
  const Value x = c.in(0);
  const Ints sizes = c.ints(c.in(1)), axes = all_axes_unless(c.node.integers("axes"), x);
  require(sizes.size() == axes.size(), "{} are no sizes for {} axes", sizes, axes.size());
  Ints before(x.rank()), after(x.rank());
  for (size_t i = 0; i < axes.size(); ++i) {
    const int axis = axis_in(axes[i], x.rank());
    before[axis] = (sizes[i] - x.shape[axis]) / 2;
    after[axis] = sizes[i] - x.shape[axis] - before[axis];
  }
  c.set(0, pad(c, x, before, after));
}

int64_t block_size_of(const Call& c) {
  const int64_t side = c.node.integer("blocksize");
  require(side > 0 && c.in(0).rank() == 4, "it needs a block size, and four axes in place of {}",
          c.in(0).shape);
  return side;
}

void op_depth_to_space(Call& c) {
  const Ints n = c.in(0).shape;
  const int64_t side = block_size_of(c), channels = n[1] / side / side;
  const Value blocks =
      c.node.text("mode", "DCR") == "DCR"
          ? reshape(c, c.in(0), {n[0], side, side, channels, n[2], n[3]}).moved(3, 1)
          : reshape(c, c.in(0), {n[0], channels, side, side, n[2], n[3]});
  c.set(0, reshape(c, blocks.permuted({0, 1, 4, 2, 5, 3}),
                   {n[0], channels, n[2] * side, n[3] * side}));
}

void op_space_to_depth(Call& c) {
  const Ints n = c.in(0).shape;
  const int64_t side = block_size_of(c);
  Value blocks = reshape(c, c.in(0), {n[0], n[1], n[2] / side, side, n[3] / side, side})
                     .permuted({0, 1, 3, 5, 2, 4});
  if (c.node.text("mode", "DCR") == "DCR") blocks = blocks.moved(1, 3);
  c.set(0, reshape(c, blocks, {n[0], n[1] * side * side, n[2] / side, n[3] / side}));
}

void op_range(Call& c) {
  const DType type = c.in(0).type;
  const double step = c.real(2), steps = std::ceil((c.real(1) - c.real(0)) / step);
  require(step != 0 && steps < 0x1p56, "a step of {} never reaches the limit", step);
  const auto count = static_cast<int64_t>(std::max(steps, 0.0));
  // Exact for every type, and the host does it if the range is short.
  const DType wide = is_floating(type) ? DType::kF64 : DType::kI64;
  const auto widened = [&](size_t input) {
    return is_floating(type) ? scalar(wide, c.real(input)) : list({c.integer(input)});
  };
  const Value places = count <= kLongestHostRange ? iota(count) : coordinates(c, {count}, {1});
  const Value offsets = step == 1 ? places : compute(c, Function::kMul, {places, widened(2)}, wide);
  c.set(0, c.real(0) == 0 ? cast(c, offsets, type)
                          : compute(c, Function::kAdd, {offsets, widened(0)}, type));
}

// For each element of a matrix, its column less its row.
Value diagonals_of(Call& c, const Value& x) {
  return coordinates(c, {x.extent(-2), x.extent(-1)}, {-1, 1});
}

void op_trilu(Call& c) {
  const Value x = c.in(0), k = list({c.integer(1)}), diagonals = diagonals_of(c, x);
  const Value dropped =
      c.node.integer("upper", 1) != 0 ? less(c, diagonals, k) : less(c, k, diagonals);
  c.set(0, where(c, dropped, scalar(x.type, 0), x));
}

void op_eye_like(Call& c) {
  const Value ones = equal(c, diagonals_of(c, c.in(0)), list({c.node.integer("k")}));
  c.set(0, cast(c, ones, c.output_type(0)));
}

void op_one_hot(Call& c) {
  const int64_t depth = c.integer(1);
  const Value values = reshape(c, c.in(2), {2});
  const int axis = axis_in(c.node.integer("axis", -1), c.in(0).rank() + 1);
  require(depth > 0, "the depth is {}", depth);
  const Value given = cast(c, c.in(0), DType::kI64).unsqueezed(axis), count = list({depth});
  const Value indices = where(c, less(c, given, list({0})), add(c, given, count), given);
  const Value classes = by_channel(coordinates(c, {depth}, {1}), given.rank() - axis + 1);
  c.set(0, where(c, equal(c, indices, classes), values.at(0, 1), values.at(0, 0)));
}

constexpr Operator kLayoutOperators[] = {
    {"Concat", op_concat, Takes::kAll, 4},
    {"Tile", op_tile, Takes::kAll, 6},
    {"Pad", op_pad, Takes::kAll, 2},
    {"CenterCropPad", op_centre_crop_pad},
    {"DepthToSpace", op_depth_to_space},
    {"SpaceToDepth", op_space_to_depth},
    {"Range", op_range},
    {"Trilu", op_trilu},
    {"EyeLike", op_eye_like},
    {"OneHot", op_one_hot},
};

}  // namespace

Operators layout_operators() { return kLayoutOperators; }

}  // namespace oldflame::onnx
