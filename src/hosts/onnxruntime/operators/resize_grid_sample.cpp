// Resize, GridSample and AffineGrid.
#include "ops/vision/grid_sample.hpp"

#include <algorithm>
#include <cmath>

#include "onnxruntime/arithmetic.hpp"
#include "onnxruntime/arrays.hpp"
#include "onnxruntime/operator.hpp"
#include "ops/resize/resize.hpp"

namespace oldflame::onnx {
namespace {

using kernels::Filter;
using kernels::Rounding;

struct ResizedAxis {
  int64_t from, to;
  float scale = 1;  // ONNX Runtime's precision decides where ties fall
  double start = 0, end = 1;
};

Filter filter_of(const Node& node) {
  return node.choice<Filter>("mode", {{"nearest", Filter::kNearest},
                                      {"linear", Filter::kLinear},
                                      {"bilinear", Filter::kLinear},
                                      {"cubic", Filter::kCubic},
                                      {"bicubic", Filter::kCubic}});
}

std::vector<ResizedAxis> resized_axes(Call& c) {
  const Value x = c.in(0);
  const auto given = [&](size_t input) { return c.has(input) && c.in(input).elements() > 0; };
  const bool old = c.node.version < 11;
  const size_t scales_input = old ? 1 : 2;
  const Ints named = c.node.integers("axes", iota(x.rank()).read<int64_t>());
  std::vector<double> numbers = c.node.attribute("scales").floats, region;
  if (given(3) || given(scales_input)) numbers = c.reals(c.in(given(3) ? 3 : scales_input));
  require(numbers.size() == named.size(), "{} are no scales or sizes for {} axes", numbers,
          named.size());
  if (c.node.text("coordinate_transformation_mode") == "tf_crop_and_resize") {
    region = c.reals(c.in(1));
    require(region.size() == 2 * named.size(), "{} is no region for {} axes", region, named.size());
  }

  std::vector<ResizedAxis> axes;
  for (const int64_t extent : x.shape) axes.push_back({extent, extent});
  std::vector<float> scales;
  for (size_t i = 0; i < named.size(); ++i) {
    ResizedAxis& axis = axes[axis_in(named[i], x.rank())];
    const auto number = static_cast<float>(numbers[i]), from = static_cast<float>(axis.from);
    require(number >= 0 && (given(3) ? number : number * from) < 0x1p31F, "it cannot resize by {}",
            numbers);
    axis.scale = given(3) ? number / from : number;
    axis.to = static_cast<int64_t>(given(3) ? numbers[i] : number * from);
    scales.push_back(axis.scale);
    if (region.empty()) continue;
    axis.start = region[i];
    axis.end = region[named.size() + i];
  }
  const std::string policy = c.node.text("keep_aspect_ratio_policy", "stretch");
  if (!given(3) || policy == "stretch") return axes;
  for (const int64_t name : named) {
    ResizedAxis& axis = axes[axis_in(name, x.rank())];
    axis.scale = policy == "not_larger" ? std::ranges::min(scales) : std::ranges::max(scales);
    axis.to = std::lround(axis.scale * static_cast<float>(axis.from));
  }
  return axes;
}

ops::PixelMap pixel_map(const std::string& mode, const ResizedAxis& axis) {
  const auto from = static_cast<double>(axis.from), to = static_cast<double>(axis.to);
  if (mode == "asymmetric") return {0, 1, axis.scale, 0};
  if (mode == "tf_half_pixel_for_nn") return {0.5, 1, axis.scale, 0};
  if (mode == "tf_crop_and_resize") {
    if (axis.to == 1) return {0, 0, 1, (axis.start + axis.end) / 2 * (from - 1)};
    return {0, (axis.end - axis.start) * (from - 1), to - 1, axis.start * (from - 1)};
  }
  if (axis.to == 1 && (mode == "align_corners" || mode == "pytorch_half_pixel"))
    return {0, 0, 1, 0};
  if (mode == "align_corners") return {0, from - 1, to - 1, 0};
  const double shift = mode == "half_pixel_symmetric" ? (from - to / axis.scale) / 2 : 0;
  return {0.5, 1, axis.scale, shift - 0.5};
}

// The axes that change are the last ones of `order`.
Value resize_last_axes(Call& c, const Value& x, const Ints& shape, const Ints& order,
                       const ops::Resampling& how, std::optional<double> outside) {
  const int others = x.rank() - how.axes;
  Value out = c.empty(x.type, shape);
  const Value in = x.permuted(order), turned = out.permuted(order);
  if (out.elements() == 0) return out;
  if (others <= 2) {
    c.run(ops::Resize{c(turned), c(in), how, outside});
    return out;
  }
  // The kernel has only channels and batches beside them.
  const auto merged = [&](const Ints& n) {
    return Ints{product(part_of(n, 0, others))} + part_of(n, others, n.size());
  };
  const Value flat = reshape(c, out, merged(turned.shape));
  c.run(ops::Resize{c(flat), c(reshape(c, in, merged(in.shape))), how, outside});
  Ints back(order.size());
  for (int i = 0; i < x.rank(); ++i) back[order[i]] = i;
  return reshape(c, flat, turned.shape).permuted(back);
}

// The pixel that each of the output's takes, by ONNX Runtime's own mixture of FP32 and FP64.
Value nearest_pixels(const std::string& mode, const ResizedAxis& axis, Rounding rounding) {
  require(axis.from > 0 || axis.to == 0, "an empty axis cannot grow to {} elements", axis.to);
  const ops::PixelMap map = pixel_map(mode, axis);
  const auto single = [](auto number) { return static_cast<float>(number); };
  const float offset =
      single(axis.from) / 2 * (1 - single(axis.to) / (axis.scale * single(axis.from)));
  Ints pixels(axis.to);
  for (int64_t i = 0; i < axis.to; ++i) {
    const float place =
        mode == "half_pixel_symmetric"
            ? single(offset + (static_cast<double>(i) + 0.5) / axis.scale - 0.5)
            : (single(i) + single(map.before)) * single(map.times) / single(map.over) +
                  single(map.after);
    const float below = std::floor(place);
    pixels[i] = std::clamp<int64_t>(
        std::llround(below) + int{kernels::rounds_up(rounding, place - below)}, 0, axis.from - 1);
  }
  return list(pixels);
}

void op_resize(Call& c) {
  const std::vector<ResizedAxis> axes = resized_axes(c);
  const bool old = c.node.version < 11, smooth = c.node.integer("antialias") != 0;
  const std::string mode =
      old ? "asymmetric" : c.node.text("coordinate_transformation_mode", "half_pixel");
  ops::Resampling how = {.filter = filter_of(c.node),
                         .rounding = c.node.choice<Rounding>(
                             "nearest_mode", {{"floor", Rounding::kDown},
                                              {"ceil", Rounding::kUp},
                                              {"round_prefer_floor", Rounding::kHalfDown},
                                              {"round_prefer_ceil", Rounding::kHalfUp}}),
                         .cubic_slope = c.node.real("cubic_coeff_a", -0.75),
                         .exclude_outside = c.node.integer("exclude_outside") != 0};
  // The axes that change go last, up to three at a time.
  Ints left;
  for (int i = 0; i < std::ssize(axes); ++i) {
    const ResizedAxis& axis = axes[i];
    if (axis.from != axis.to || axis.scale != 1 || axis.start != 0 || axis.end != 1)
      left.push_back(i);
  }
  // Before opset 11, ONNX Runtime rounds up along the axes that shrink.
  const auto rounding_of = [&](int64_t i) {
    return old && axes[i].scale < 1 ? Rounding::kUp : how.rounding;
  };
  const auto rounds_otherwise = [&](int64_t i) { return rounding_of(i) != how.rounding; };
  // The kernel would place these pixels in another precision, and some ties would fall otherwise.
  Value x = c.in(0);
  if (how.filter == Filter::kNearest && mode != "tf_crop_and_resize" &&
      (!kernels::is_float(x.type) || mode == "half_pixel_symmetric" ||
       std::ranges::any_of(left, rounds_otherwise))) {
    for (const int64_t i : left) x = take(c, x, i, nearest_pixels(mode, axes[i], rounding_of(i)));
    return c.set(0, x);
  }
  if (!is_floating(x.type)) x = cast(c, x, size_of(x.type) == 1 ? DType::kF32 : DType::kF64);
  for (; !left.empty(); left.resize(left.size() - how.axes)) {
    how.axes = std::min<int>(static_cast<int>(left.size()), 3);
    const Ints now = part_of(left, left.size() - how.axes, left.size());
    Ints shape = x.shape, order = iota(x.rank()).read<int64_t>();
    for (int i = 0; i < how.axes; ++i) {
      const ResizedAxis& axis = axes[now[i]];
      shape[now[i]] = axis.to;
      ops::PixelMap& map = how.maps[how.axes - 1 - i] = pixel_map(mode, axis);
      if (smooth && axis.scale < 1) map.stretch = 1 / axis.scale;
      std::erase(order, now[i]);
    }
    std::optional<double> outside;
    if (mode == "tf_crop_and_resize") outside = c.node.real("extrapolation_value");
    x = resize_last_axes(c, x, shape, order + now, how, outside);
  }
  c.set(0, cast(c, x, c.in(0).type));
}

ops::Refusal refuse_resize(const Node& node, const Graph& graph) {
  const auto type = graph.edges[node.inputs[0]].type();
  const std::string mode = node.text("mode", "nearest");
  // As in a quantised network.
  const bool blends_bytes =
      size_of(*type) == 1 && mode == "linear" && node.integer("antialias") == 0;
  if (!is_floating(*type) && mode != "nearest" && !blends_bytes) return "it interpolates integers";
  const EdgeId scales = node.input(2);
  if (node.text("coordinate_transformation_mode") == "align_corners" && node.input(3) == kAbsent &&
      scales != kAbsent && !graph.edges[scales].constant) {
    return "ONNX and ONNX Runtime align corners differently for scales that may not be whole";
  }
  return {};
}

void op_grid_sample(Call& c) {
  const Value x = c.in(0), grid = c.in(1);
  const int axes = x.rank() - 2;
  require(grid.rank() == x.rank() && grid.extent(-1) == axes && grid.shape[0] == x.shape[0],
          "a grid of shape {} does not fit the shape {}", grid.shape, x.shape);
  const Value places =
      x.type == DType::kF64 || grid.type == DType::kF64 ? cast(c, grid, x.type) : grid;
  const auto beyond = c.node.choice<ops::GridPadding>(
      "padding_mode", {{"zeros", ops::GridPadding::kZeros},
                       {"border", ops::GridPadding::kEdge},
                       {"reflection", ops::GridPadding::kReflection}});
  const Value out = c.output(0, x.type, part_of(x.shape, 0, 2) + part_of(grid.shape, 1, axes + 1));
  c.run(ops::GridSample{
      c(out),
      c(x),
      {c(places), axes, filter_of(c.node), beyond, c.node.integer("align_corners") != 0}});
}

// Each axis adds its term to a sum, which has the size of the output only at the last.
void op_affine_grid(Call& c) {
  Value theta = c.in(0);
  const Ints size = c.ints(c.in(1));
  const int64_t axes = std::ssize(size) - 2;
  require((axes == 2 || axes == 3) && theta.shape == Ints{size[0], axes, axes + 1},
          "matrices of shape {} do not fit the size {}", theta.shape, size);
  const bool corners = c.node.integer("align_corners") != 0;
  while (theta.rank() < axes + 3) theta = theta.unsqueezed(1);
  Value sum = theta.at(-1, axes);
  for (int64_t axis = 0; axis < axes; ++axis) {
    std::vector<double> places(product({size[axis + 2]}));
    const auto count = static_cast<double>(places.size());
    for (size_t i = 0; i < places.size(); ++i) {
      // ONNX leaves a lone pixel's corner open, and ONNX Runtime puts it at 1.
      const double span = corners ? count - 1 : count;
      places[i] = span > 0 ? (2 * static_cast<double>(i) + 1 - count) / span : 1;
    }
    const Value line = literal(DType::kF64, Ints{size[axis + 2]} + Ints(axes - axis, 1), places);
    const bool last = axis == axes - 1;
    sum = compute(c, Function::kAddScaled, {sum, theta.at(-1, axes - 1 - axis), line},
                  last ? theta.type : DType::kF64, last ? 0 : kNoOutput);
  }
}

constexpr Operator kResizeOperators[] = {
    {"Resize", op_resize, Takes::kAll, 10, refuse_resize},
    {"Upsample", op_resize, Takes::kReals, 7},
    {"GridSample", op_grid_sample, Takes::kReals},
    {"AffineGrid", op_affine_grid, Takes::kReals},
};

}  // namespace

Operators resize_operators() { return kResizeOperators; }

}  // namespace oldflame::onnx
