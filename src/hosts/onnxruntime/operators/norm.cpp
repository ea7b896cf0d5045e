// Norms, alone and with what ONNX Runtime's optimiser joins to them.
#include "ops/norm/layer_norm.hpp"

#include "onnxruntime/arithmetic.hpp"
#include "onnxruntime/arrays.hpp"
#include "onnxruntime/fusion.hpp"
#include "onnxruntime/operator.hpp"
#include "ops/norm/batch_norm_group_norm.hpp"

namespace oldflame::onnx {
namespace {

// The kernels mix the three narrow types freely, but not with F64.
Value parameter_for(Call& c, const Value& x, const Value& parameter) {
  if (!parameter) return {};
  const bool mixes = (x.type == DType::kF64) == (parameter.type == DType::kF64);
  return dense(c, mixes ? parameter : cast(c, parameter, x.type));
}

// Of the axes from `axis` on. Each statistic is an output of the node, or kNoOutput.
Value row_norm(Call& c, const Value& x, int axis, const Value& weight, const Value& bias,
               bool centre, int mean_output, int deviation_output) {
  const Value rows = as_matrix(c, x, axis);
  const Ints row = part_of(x.shape, axis, x.rank());
  const auto is_row = [&](const Value& v) { return !v || v.shape == row; };
  const bool fused = is_row(weight) && is_row(bias);
  const Value w = fused ? parameter_for(c, x, weight) : Value();
  const Value b = fused ? parameter_for(c, x, bias) : Value();
  Value out = c.empty(x.type, x.shape);
  ops::LayerNorm op = {c(as_matrix(c, out, axis)),   c(rows), c.optional(w), c.optional(b),
                       c.node.real("epsilon", 1e-5), centre};
  const Ints kept = part_of(x.shape, 0, axis) + Ints(row.size(), 1);
  const DType wide = x.type == DType::kF64 ? x.type : DType::kF32;
  const Value mean = c.wants(mean_output) ? c.empty(wide, kept) : Value();
  const Value deviation = c.wants(deviation_output) ? c.empty(wide, kept) : Value();
  op.mean = c.optional(mean);
  op.inverse_deviation = c.optional(deviation);
  c.run(op);
  if (mean) c.set(mean_output, cast(c, mean, c.output_type(mean_output)));
  if (deviation) c.set(deviation_output, cast(c, deviation, c.output_type(deviation_output)));
  if (!fused && weight) out = multiply(c, out, cast(c, weight, x.type));
  if (!fused && bias) out = add(c, out, cast(c, bias, x.type));
  return cast(c, out, c.output_type(0));
}

int first_normed_axis(const Call& c) { return axis_in(c.node.integer("axis", -1), c.in(0).rank()); }

void op_layer_norm(Call& c) {
  c.set(0, row_norm(c, c.in(0), first_normed_axis(c), c.in(1), c.in(2), true, 1, 2));
}

void op_rms_norm(Call& c) {
  c.set(0, row_norm(c, c.in(0), first_normed_axis(c), c.in(1), {}, false, kNoOutput, 1));
}

// The sums go first, where the GEMM before them can take them in.
std::vector<Node> split_skip_norm(const Node& node, Graph& graph) {
  const bool centre = node.type == "com.microsoft.SkipLayerNormalization";
  const EdgeId bias = node.input(centre ? 4 : 3);
  Steps steps(node, graph);
  const EdgeId biased = bias == kAbsent ? node.inputs[0] : steps.add("Add", {node.inputs[0], bias});
  const EdgeId sum = steps.add("Add", {biased, node.inputs[1]}, node.output(3));
  steps.add(centre ? "LayerNormalization" : "RMSNormalization",
            {sum, node.inputs[2], centre ? node.input(3) : kAbsent}, node.outputs[0]);
  steps.nodes.back().attributes["epsilon"].floats = {node.real("epsilon", 1e-12)};
  return steps.nodes;
}

ops::Refusal refuse_skip_norm(const Node& node, const Graph& /*graph*/) {
  if (node.output(1) == kAbsent && node.output(2) == kAbsent) return {};
  return "its statistics are wanted, which are for training";
}

void op_embed_layer_norm(Call& c) {
  const Value ids = c.in(0);
  require(ids.rank() == 2, "token numbers of shape {} must have two axes", ids.shape);
  // In the quantised form, inputs 2 to 6 have their scales from 8 and their zero points from 13.
  const bool coded = !is_floating(c.in(2).type);
  const auto values_of = [&](size_t input, const Value& x) {
    if (!coded) return x;
    require(c.has(input + 6) && c.has(input + 11), "input {} has no scale or zero point", input);
    return compute(c, Function::kScaledDifference, {x, c.in(input + 11), c.in(input + 6), 1.0},
                   DType::kF32);
  };
  const auto look_up = [&](size_t table, size_t indices) {
    c.check_indices(c.in(indices), {c.in(table).extent(0), IndexRange::kFromStart});
    return values_of(table, take(c, c.in(table), 0, c.in(indices)));
  };
  const Value positions =
      c.has(8) && !coded ? look_up(3, 8) : values_of(3, c.in(3).sliced(0, 0, ids.shape[1]));
  Value sum = add(c, look_up(2, 0), positions);
  if (c.has(1)) sum = add(c, sum, look_up(4, 1));
  c.set(0, row_norm(c, sum, 2, values_of(5, c.in(5)), values_of(6, c.in(6)), true, kNoOutput,
                    kNoOutput));
  c.set(2, sum);
  if (!c.wants(1)) return;
  c.set(1, c.has(7) ? reduce(c, ops::Reduction::kSum, c.in(7), {1}).at(1, 0)
                    : scalar(DType::kI32, 0).stretched({ids.shape[0]}));
}

// `op` comes with its statistics. `x` is dense, with its channels at axis 1 or last.
Value channel_norm(Call& c, const Value& x, const Value& scale, const Value& shift,
                   ops::ChannelNorm op, bool channels_last = false) {
  const int64_t batches = x.extent(0),
                channels = x.rank() == 1 ? 1 : x.extent(channels_last ? -1 : 1);
  const auto planes = [&](const Value& v) {
    const int64_t places = v.elements() / std::max<int64_t>(batches * channels, 1);
    return channels_last ? v.viewed_as({batches, places, channels})->swapped(1, 2)
                         : *v.viewed_as({batches, channels, places});
  };
  const Value weight = parameter_for(c, x, scale), bias = parameter_for(c, x, shift);
  require(!weight || (weight.elements() == channels && bias.elements() == channels),
          "a scale of shape {} or a bias of shape {} does not fit {} channels", weight.shape,
          bias.shape, channels);
  const Value out = c.empty(x.type, x.shape);
  op.out = c(planes(out));
  op.in = c(planes(x));
  op.weight = c.optional(weight);
  op.bias = c.optional(bias);
  op.statistics.epsilon = c.node.real("epsilon", 1e-5);
  c.run(op);
  return out;
}

void op_batch_norm(Call& c) {
  const Value x = dense(c, c.in(0));
  const bool trains = c.node.integer("training_mode") != 0;
  std::array running = {parameter_for(c, x, c.in(3)), parameter_for(c, x, c.in(4))};
  for (Value& statistic : running) {
    if (!trains) break;
    const Value before = std::exchange(statistic, c.empty(statistic.type, statistic.shape));
    copy(c, statistic, before);
  }
  c.set(0, channel_norm(c, x, c.in(1), c.in(2),
                        {.statistics = {.frozen = !trains},
                         .running_mean = c(running[0]),
                         .running_variance = c(running[1]),
                         .momentum = 1 - c.node.real("momentum", 0.9),
                         .unbiased = false}));
  for (const int i : {1, 2}) {
    if (c.wants(i)) c.set(i, cast(c, running[i - 1], c.output_type(i)));
  }
}

ops::Refusal refuse_batch_norm(const Node& node, const Graph& /*graph*/) {
  if (node.version >= 14 || (node.outputs.size() == 1 && node.integer("spatial", 1) == 1))
    return {};
  return "it has the form for training, or for each place, of an old opset";
}

Value group_norm(Call& c, const Value& x, int64_t groups, bool channels_last = false) {
  require(groups > 0 || x.elements() == 0, "it has {} groups", groups);
  return channel_norm(c, dense(c, x), c.in(1), c.in(2), {.statistics = {.groups = groups}},
                      channels_last);
}

void op_found_group_norm(Call& c) {
  const Value grouped = dense(c, c.in(0)), scale = c.in(2), shift = c.in(3);
  const Value x = reshape(c, grouped, reshaped(grouped.shape, c.ints(c.in(1)), false));
  const int64_t groups = grouped.extent(1);
  const ops::ChannelNorm op = {.statistics = {.groups = groups}};
  const auto is_by_channel = [&](const Value& v) {
    const Ints column = Ints{x.shape[1]} + Ints(x.rank() - 2, 1);
    return v.shape == column || v.shape == Ints{1} + column;
  };
  if (x.rank() >= 2 && x.elements() > 0 && x.shape[0] == grouped.shape[0] &&
      x.shape[1] % groups == 0 && is_by_channel(scale) && is_by_channel(shift)) {
    const Ints vector = {x.shape[1]};
    return c.set(0, channel_norm(c, x, reshape(c, scale, vector), reshape(c, shift, vector), op));
  }
  const Value plain = reshape(c, channel_norm(c, grouped, {}, {}, op), x.shape);
  c.set(0, add(c, multiply(c, plain, scale), shift));
}

// With or without a skip connection and a bias ahead of it.
void op_fused_group_norm(Call& c) {
  const bool last = c.node.integer("channels_last", 1) != 0;
  Value x = c.in(0);
  if (c.has(3)) x = add(c, x, c.in(3).rank() == 2 ? c.in(3).unsqueezed(1).unsqueezed(1) : c.in(3));
  if (c.has(4)) x = add(c, x, c.in(4));
  c.set(1, x);
  const Value out = group_norm(c, x, c.node.integer("groups"), last);
  c.set(0, c.node.integer("activation") != 0 ? activate(c, out, {kernels::Function::kSilu}) : out);
}

void op_lp_norm(Call& c) {
  const Value x = c.in(0), zero = scalar(x.type, 0);
  const Value norm = reduce(c, ops::Reduction::kNorm, x, {c.node.integer("axis", -1)},
                            static_cast<double>(c.node.integer("p", 2)));
  c.set(0, divide(c, x, where(c, equal(c, norm, zero), scalar(x.type, 1), norm)));
}

void op_mean_variance_norm(Call& c) {
  const Value x = c.in(0);
  const Ints axes = c.node.integers("axes", {0, 2, 3});
  const Value deviation = reduce(c, ops::Reduction::kDeviation, x, axes);
  c.set(0, divide(c, subtract(c, x, reduce(c, ops::Reduction::kMean, x, axes)),
                  add(c, deviation, 1e-9)));
}

constexpr Operator kNormOperators[] = {
    {"LayerNormalization", op_layer_norm, Takes::kReals},
    {"RMSNormalization", op_rms_norm, Takes::kReals},
    {"SimplifiedLayerNormalization", op_rms_norm, Takes::kReals},
    {"com.microsoft.SkipLayerNormalization", nullptr, Takes::kReals, 1, refuse_skip_norm,
     split_skip_norm},
    {"com.microsoft.SkipSimplifiedLayerNormalization", nullptr, Takes::kReals, 1, refuse_skip_norm,
     split_skip_norm},
    {"com.microsoft.EmbedLayerNormalization", op_embed_layer_norm},
    {"com.microsoft.QEmbedLayerNormalization", op_embed_layer_norm},
    {"BatchNormalization", op_batch_norm, Takes::kReals, 7, refuse_batch_norm},
    {"InstanceNormalization", [](Call& c) { c.set(0, group_norm(c, c.in(0), c.in(0).extent(1))); },
     Takes::kReals},
    {"GroupNormalization",
     [](Call& c) { c.set(0, group_norm(c, c.in(0), c.node.integer("num_groups"))); }, Takes::kReals,
     21},
    {kFusedGroupNorm, op_found_group_norm},
    {"com.microsoft.GroupNorm", op_fused_group_norm, Takes::kFloats},
    {"com.microsoft.SkipGroupNorm", op_fused_group_norm, Takes::kFloats},
    {"LpNormalization", op_lp_norm, Takes::kReals},
    {"MeanVarianceNormalization", op_mean_variance_norm, Takes::kReals, 9},
};

}  // namespace

Operators norm_operators() { return kNormOperators; }

}  // namespace oldflame::onnx
