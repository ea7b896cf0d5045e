// Convolution and pooling.
#include <algorithm>

#include "onnxruntime/arithmetic.hpp"
#include "onnxruntime/arrays.hpp"
#include "onnxruntime/fusion.hpp"
#include "onnxruntime/operator.hpp"
#include "onnxruntime/products.hpp"
#include "ops/conv/convolution.hpp"
#include "ops/conv/im2col_int8.hpp"
#include "ops/core/launching.hpp"
#include "ops/pool/pool.hpp"
#include "ops/qgemm/int8_gemm.hpp"

namespace oldflame::onnx {
namespace {

constexpr int kMostWindowAxes = 3;

// A node's windows along each axis after the channels.
struct Geometry {
  Geometry(const Node& node, const Ints& shape, Ints window)
      : axes(static_cast<int>(window.size())),
        taps(std::move(window)),
        steps(node.integers("strides", Ints(axes, 1))),
        dilations(node.integers("dilations", Ints(axes, 1))),
        pads(node.integers("pads", Ints(2 * axes))),
        auto_pad(node.text("auto_pad", "NOTSET")) {
    require(std::ssize(shape) == axes + 2 && axes >= 1 && axes <= kMostWindowAxes,
            "an input of shape {} does not fit the window {}", shape, taps);
    const Ints all = taps + steps + dilations;
    require(std::ssize(steps) == axes && std::ssize(dilations) == axes &&
                std::ssize(pads) == 2 * axes && std::ranges::min(all) > 0,
            "the strides {}, dilations {} and pads {} do not fit the window {}", steps, dilations,
            pads, taps);
    extents = part_of(shape, 2, shape.size());
    if (auto_pad == "VALID") pads.assign(2 * axes, 0);
  }

  int64_t span(int i) const { return (taps[i] - 1) * dilations[i] + 1; }
  bool keeps_size() const { return auto_pad.starts_with("SAME"); }
  void share_padding(int i, int64_t total) {
    total = std::max<int64_t>(total, 0);
    pads[i] = auto_pad == "SAME_UPPER" ? total / 2 : total - total / 2;
    pads[axes + i] = total - pads[i];
  }

  // Both settle the padding, and give the output's extents.
  Ints places(bool round_up = false) {
    Ints counts(axes);
    for (int i = 0; i < axes; ++i) {
      if (keeps_size()) share_padding(i, span(i) - 1 - (extents[i] + steps[i] - 1) % steps[i]);
      const int64_t room = extents[i] + pads[i] + pads[axes + i] - span(i);
      const int64_t reach = room + (round_up ? steps[i] - 1 : 0);
      require(reach >= 0, "the window {} is larger than the padded image {}", taps, extents);
      counts[i] = reach / steps[i] + 1;
      if (round_up && (counts[i] - 1) * steps[i] >= extents[i] + pads[i]) --counts[i];
    }
    return counts;
  }
  Ints transposed_extents(const Ints& extra, const Ints& wanted) {
    require(std::ssize(extra) == axes && (wanted.empty() || std::ssize(wanted) >= axes),
            "output_padding {} or output_shape {} does not fit the window {}", extra, wanted, taps);
    Ints counts(axes);
    for (int i = 0; i < axes; ++i) {
      const int64_t whole = (extents[i] - 1) * steps[i] + span(i) + extra[i];
      if (wanted.empty() && keeps_size()) share_padding(i, whole - extents[i] * steps[i]);
      counts[i] =
          wanted.empty() ? whole - pads[i] - pads[axes + i] : wanted[wanted.size() - axes + i];
      if (!wanted.empty()) share_padding(i, whole - counts[i]);
    }
    return counts;
  }

  ops::Sliding sliding(int64_t groups) const {
    ops::Sliding result = {.axes = axes, .groups = groups};
    for (int i = 0; i < axes; ++i) {
      result.step[axes - 1 - i] = steps[i];
      result.padding[axes - 1 - i] = pads[i];
      result.dilation[axes - 1 - i] = dilations[i];
    }
    return result;
  }

  int axes;
  Ints taps, steps, dilations, pads, extents;
  std::string auto_pad;
};

// Winograd's method takes four launches where tiles take one, so small layers keep to tiles.
ops::Method::Kind method_for(const Value& weights, const Value& out, int64_t groups) {
  constexpr double kLeastProducts = 1 << 28;
  const Ints& n = weights.shape;
  const bool suits_winograd = groups == 1 && n.size() == 4 && n[2] == 3 && n[3] == 3 && n[0] > 8;
  const double products = 9.0 * static_cast<double>(n[1]) * static_cast<double>(out.elements());
  return suits_winograd && products < kLeastProducts ? ops::Method::kAnyTiles
                                                     : ops::Method::kFastest;
}

Value slide(Call& c, const Value& x, const Value& weights, const Ints& shape,
            const ops::Sliding& sliding, Epilogue epilogue, bool transposed) {
  require(!epilogue.bias || epilogue.bias.shape == Ints{shape[1]},
          "a bias of shape {} does not fit {} channels", epilogue.bias.shape, shape[1]);
  const Value bias = std::exchange(epilogue.bias, {}), out = c.empty(x.type, shape);
  ops::Convolution op = {c(out), c(x), c(weights), sliding, c.optional(bias)};
  op.transposed = transposed;
  op.method = kSumsInFp32;
  if (!transposed) op.method.kind = method_for(weights, out, sliding.groups);
  const bool fused = epilogue.fits(shape);
  if (fused) {
    op.residual = c.optional(epilogue.residual);
    op.activation = epilogue.activation;
  }
  c.run(op);
  return fused ? out : epilogue.apply(c, out);
}

void op_conv_transpose(Call& c) {
  const Value x = c.in(0), weights = c.in(1);
  const int64_t groups = c.node.integer("group", 1);
  Geometry geometry(c.node, x.shape, part_of(weights.shape, 2, weights.rank()));
  require(x.shape[1] == weights.shape[0], "an input of shape {} does not fit the weights {}",
          x.shape, weights.shape);
  const Ints shape =
      Ints{x.shape[0], weights.shape[1] * groups} +
      geometry.transposed_extents(c.node.integers("output_padding", Ints(geometry.axes)),
                                  c.node.integers("output_shape"));
  c.set(0, slide(c, x, weights, shape, geometry.sliding(groups), Epilogue::of(c), true));
}

void op_channels_last_conv(Call& c) {
  const Value out = convolve(c, c.in(0).moved(-1, 1), c.in(1).moved(-1, 1), {c.in(2)});
  c.set(0, out.moved(1, -1));
}

// A transposed convolution whose weights send each tap's channel to that tap.
void op_col2im(Call& c) {
  const Value columns = c.in(0);
  const Ints image = c.ints(c.in(1)), window = c.ints(c.in(2));
  Geometry geometry(c.node, Ints{1, 1} + image, window);
  const int64_t taps = product(window), channels = columns.extent(1) / taps;
  const Ints places = geometry.places();
  const Value x = reshape(c, columns, Ints{columns.extent(0) * channels, taps} + places);
  const Value identity = cast(c, equal(c, iota(taps), iota(taps).unsqueezed(1)), x.type);
  const Value out = slide(c, x, reshape(c, identity, Ints{taps, 1} + window),
                          Ints{x.shape[0], 1} + image, geometry.sliding(1), {}, true);
  c.set(0, reshape(c, out, Ints{columns.extent(0), channels} + image));
}

void op_causal_conv(Call& c) {
  const Value x = c.in(0), weights = c.in(1);
  require(x.rank() == 3 && weights.rank() == 3, "the shapes {} and {} must have three axes",
          x.shape, weights.shape);
  const int64_t dilation = c.node.integer("dilation", 1), kept = (weights.shape[2] - 1) * dilation;
  const Value past = c.has(3) ? c.in(3) : scalar(x.type, 0);
  const Value all = concat(c, {past.stretched({x.shape[0], x.shape[1], kept}), x}, 2);
  Epilogue epilogue = {c.in(2)};
  if (c.node.text("activation", "none") != "none")
    epilogue.activation = {kernels::Activation::kSilu};
  const ops::Sliding sliding = {.axes = 1, .dilation = {dilation, 1, 1}, .groups = x.shape[1]};
  c.set(0, slide(c, all, weights, x.shape, sliding, epilogue, false));
  c.set(1, all.sliced(2, x.shape[2], kept));
}

template <ops::PoolKind kKind>
void op_pool(Call& c) {
  const Value x = is_floating(c.in(0).type) ? c.in(0) : cast(c, c.in(0), DType::kF32);
  Geometry geometry(c.node, x.shape, c.node.integers("kernel_shape"));
  const Ints shape = part_of(x.shape, 0, 2) + geometry.places(c.node.integer("ceil_mode") != 0);
  const Value out = c.empty(x.type, shape);
  ops::Pool op = {c(out), c(x), kKind, {.axes = geometry.axes}};
  for (int i = 0, last = geometry.axes - 1; i <= last; ++i) {
    op.shape.windows[last - i] = {geometry.taps[i], geometry.steps[i], geometry.pads[i],
                                  geometry.dilations[i]};
    op.shape.padding_after[last - i] = geometry.pads[geometry.axes + i];
  }
  op.shape.count_padding = c.node.integer("count_include_pad") != 0;
  op.power = static_cast<double>(c.node.integer("p", 2));
  if (c.wants(1)) op.indices = c(c.output(1, DType::kI64, shape));
  op.numbering = c.node.integer("storage_order") != 0 ? ops::Numbering::kTransposed
                                                      : ops::Numbering::kInTensor;
  c.run(op);
  c.set(0, cast(c, out, c.in(0).type));
}

// In FP32 at least, since squares may pass the range of float16.
void op_lrn(Call& c) {
  const Value x = c.in(0).type == DType::kF64 ? c.in(0) : cast(c, c.in(0), DType::kF32);
  const int64_t size = c.node.integer("size");
  const Ints shape = {x.extent(0), x.extent(1), product(part_of(x.shape, 2, x.rank()))};
  const Value squares = reshape(c, multiply(c, x, x), shape), means = c.empty(x.type, shape);
  ops::Pool op = {c(means.swapped(1, 2)), c(squares.swapped(1, 2)), ops::PoolKind::kMean};
  op.shape = {.axes = 1, .padding_after = {size / 2}, .divisor = size};
  op.shape.windows[0] = {size, 1, (size - 1) / 2, 1};
  c.run(op);
  const Value base =
      compute(c, Function::kAddScaled, {c.node.real("bias"), means, c.node.real("alpha")});
  const Value divisor =
      reshape(c, compute(c, Function::kPow, {base, c.node.real("beta")}), x.shape);
  compute(c, Function::kDiv, {x, divisor}, c.in(0).type, 0);
}

}  // namespace

ops::Refusal refuse_many_window_axes(const Node& node, const Graph& graph) {
  const std::optional<Ints>& shape = graph.edges[node.inputs[0]].shape;
  if (!shape || std::ssize(*shape) <= kMostWindowAxes + 2) return {};
  return "its windows have more than three axes";
}

Value convolve(Call& c, const Value& x, const Value& weights, Epilogue epilogue) {
  const int64_t groups = c.node.integer("group", 1);
  Geometry geometry(c.node, x.shape, part_of(weights.shape, 2, weights.rank()));
  require(x.shape[1] == weights.shape[1] * groups,
          "an input of shape {} does not fit the weights {} in {} groups", x.shape, weights.shape,
          groups);
  const Ints shape = Ints{x.shape[0], weights.shape[0]} + geometry.places();
  return slide(c, x, weights, shape, geometry.sliding(groups), std::move(epilogue), false);
}

Value code_patches(Call& c, const Value& x, const Value& weights, const Value& zero) {
  Geometry geometry(c.node, x.shape, part_of(weights.shape, 2, weights.rank()));
  require(x.shape[1] == weights.shape[1], "an input of shape {} does not fit the weights {}",
          x.shape, weights.shape);
  const int64_t depth = x.shape[1] * product(geometry.taps);
  const Value out = c.empty(x.type, Ints{x.shape[0]} + geometry.places() +
                                        Ints{ops::round_up(depth, ops::kInt8RowBytes)});
  ops::Im2colInt8 op = {c(out), c(dense(c, x)), {1, 1, 1}, geometry.sliding(1), c.optional(zero)};
  std::ranges::reverse_copy(geometry.taps, op.taps.begin());
  c.run(op);
  return out.sliced(-1, 0, depth);
}

Operators window_operators() {
  constexpr auto kRefuse = refuse_many_window_axes;
  static constexpr Operator kAll[] = {
      {"Conv", [](Call& c) { c.set(0, convolve(c, c.in(0), c.in(1), Epilogue::of(c))); },
       Takes::kReals, 1, kRefuse},
      {"ConvTranspose", op_conv_transpose, Takes::kReals, 1, kRefuse},
      {"com.microsoft.NhwcConv", op_channels_last_conv, Takes::kReals, 1, kRefuse},
      {.type = "com.microsoft.FusedConv",
       .takes = Takes::kFloats,
       .refuse = refuse_unknown_activation,
       .rewrite = without_fused_activation},
      {"Col2Im", op_col2im, Takes::kReals, 1,
       [](const Node& node, const Graph& graph) -> ops::Refusal {
         const std::optional<Ints>& image = graph.edges[node.inputs[1]].shape;
         if (image && image->size() == 1 && image->at(0) > 0 && image->at(0) <= kMostWindowAxes)
           return {};
         return "its windows may have more than three axes";
       }},
      {"CausalConvWithState", op_causal_conv, Takes::kFloats},
      {"MaxPool", op_pool<ops::PoolKind::kMax>, Takes::kAll, 1, kRefuse},
      {"AveragePool", op_pool<ops::PoolKind::kMean>, Takes::kReals, 1, kRefuse},
      {"LpPool", op_pool<ops::PoolKind::kLpNorm>, Takes::kReals, 2, kRefuse},
      {"LRN", op_lrn, Takes::kReals},
  };
  return kAll;
}

}  // namespace oldflame::onnx
