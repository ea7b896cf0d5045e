// Convolution.
#include "onnxruntime/conv.hpp"

#include <algorithm>

#include "onnxruntime/arithmetic.hpp"
#include "onnxruntime/arrays.hpp"
#include "onnxruntime/fusion.hpp"
#include "onnxruntime/operator.hpp"
#include "onnxruntime/window.hpp"
#include "ops/conv/convolution.hpp"
#include "ops/conv/im2col.hpp"
#include "ops/core/launching.hpp"
#include "ops/qgemm/int8_gemm.hpp"

namespace oldflame::onnx {
namespace {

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
  WindowGeometry geometry(c.node, x.shape, part_of(weights.shape, 2, weights.rank()));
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
  WindowGeometry geometry(c.node, Ints{1, 1} + image, window);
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
  if (c.node.text("activation", "none") != "none") epilogue.activation = {kernels::Function::kSilu};
  const ops::Sliding sliding = {.axes = 1, .dilation = {dilation, 1, 1}, .groups = x.shape[1]};
  c.set(0, slide(c, all, weights, x.shape, sliding, epilogue, false));
  c.set(1, all.sliced(2, x.shape[2], kept));
}

}  // namespace

Value convolve(Call& c, const Value& x, const Value& weights, Epilogue epilogue) {
  const int64_t groups = c.node.integer("group", 1);
  WindowGeometry geometry(c.node, x.shape, part_of(weights.shape, 2, weights.rank()));
  require(x.shape[1] == weights.shape[1] * groups,
          "an input of shape {} does not fit the weights {} in {} groups", x.shape, weights.shape,
          groups);
  const Ints shape = Ints{x.shape[0], weights.shape[0]} + geometry.places();
  return slide(c, x, weights, shape, geometry.sliding(groups), std::move(epilogue), false);
}

Value im2col_int8(Call& c, const Value& x, const Value& weights, const Value& zero) {
  WindowGeometry geometry(c.node, x.shape, part_of(weights.shape, 2, weights.rank()));
  require(x.shape[1] == weights.shape[1], "an input of shape {} does not fit the weights {}",
          x.shape, weights.shape);
  const int64_t depth = x.shape[1] * product(geometry.taps);
  const Value out = c.empty(x.type, Ints{x.shape[0]} + geometry.places() +
                                        Ints{ops::round_up(depth, ops::kInt8RowBytes)});
  c.run(ops::Im2col{c(out), c(dense(c, x)), geometry.axes, geometry.windows(), c.optional(zero)});
  return out.sliced(-1, 0, depth);
}

Operators conv_operators() {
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
  };
  return kAll;
}

}  // namespace oldflame::onnx
