// Elementwise operators.
#include <algorithm>
#include <cmath>

#include "onnxruntime/arithmetic.hpp"
#include "onnxruntime/arrays.hpp"
#include "onnxruntime/operator.hpp"
#include "onnxruntime/ort.hpp"

namespace oldflame::onnx {
namespace {

using F = Function;

// Of the node's inputs, and then `numbers`.
void apply_to_inputs(Call& c, F function, std::initializer_list<double> numbers = {}) {
  std::vector<Argument> arguments;
  for (const Value& input : c.inputs()) arguments.emplace_back(input);
  arguments.insert(arguments.end(), numbers.begin(), numbers.end());
  compute(c, function, arguments, c.output_type(0), 0);
}

template <F kFunction>
void op_map(Call& c) {
  apply_to_inputs(c, kFunction);
}

template <F kFunction>
Value folded(Call& c) {
  Value total = c.in(0);
  for (size_t i = 1; c.has(i); ++i) total = compute(c, kFunction, {total, c.in(i)});
  return total;
}

template <F kFunction>
void op_fold(Call& c) {
  c.set(0, folded<kFunction>(c));
}

void op_pow(Call& c) {
  const Value x = c.in(0), y = c.in(1);
  const double exponent = y.rank() == 0 && y.is_known() ? c.real(1) : NAN;
  if (exponent == 2 || exponent == 3) {
    return c.set(0, compute(c, exponent == 2 ? F::kSquare : F::kCube, {x}, c.output_type(0)));
  }
  // FP32 would not hold a whole result exactly.
  const bool widens = !is_floating(x.type) && is_floating(y.type);
  compute(c, F::kPow, {x, widens ? cast(c, y, DType::kF64) : y}, c.output_type(0), 0);
}

void op_clip(Call& c) {
  const Value x = c.in(0);
  if (c.node.version < 11) {
    return apply_to_inputs(c, F::kClamp,
                           {c.node.real("min", -INFINITY), c.node.real("max", INFINITY)});
  }
  if (c.has(1) && c.has(2)) return apply_to_inputs(c, F::kClamp);
  if (!c.has(1) && !c.has(2)) return c.set(0, x);
  c.set(0, c.has(1) ? compute(c, F::kMax, {x, c.in(1)}) : compute(c, F::kMin, {x, c.in(2)}));
}

void op_is_inf(Call& c) {
  const bool below = c.node.integer("detect_negative", 1) != 0;
  const bool above = c.node.integer("detect_positive", 1) != 0;
  if (below && above) return apply_to_inputs(c, F::kIsInfinite);
  apply_to_inputs(c, F::kEqual, {above ? INFINITY : below ? -INFINITY : NAN});
}

Value swish(Call& c, const Value& x) {
  const double alpha = c.node.real("alpha", 1);
  return alpha == 1 ? compute(c, F::kSilu, {x}) : compute(c, F::kGlu, {x, multiply(c, x, alpha)});
}

void op_shrink(Call& c) {
  const Value x = c.in(0);
  const Value moved =
      compute(c, F::kAddScaled, {x, compute(c, F::kSign, {x}), -c.node.real("bias")});
  compute(c, F::kHardShrink, {moved, x, c.node.real("lambd", 0.5)}, x.type, 0);
}

void op_gelu(Call& c) {
  apply_to_inputs(c, c.node.text("approximate") == "tanh" ? F::kGeluTanh : F::kGelu);
}

// Its output has that type too, and one more reader would keep the input's writer from fusing.
std::vector<Node> without_type_input(const Node& node, Graph& graph) {
  Steps steps(node, graph);
  steps.add("Cast", {node.inputs[0]}, node.outputs[0]);
  return steps.nodes;
}

// The sum goes first, where the GEMM before it can take it in.
std::vector<Node> split_bias_gelu(const Node& node, Graph& graph) {
  Steps steps(node, graph);
  const EdgeId x = node.input(1) == kAbsent ? node.inputs[0] : steps.add("Add", node.inputs);
  steps.add("Gelu", {x}, node.outputs[0]);
  if (node.type == "com.microsoft.FastGelu")
    steps.nodes.back().attributes["approximate"].strings = {"tanh"};
  return steps.nodes;
}

std::vector<Node> split_bias_add(const Node& node, Graph& graph) {
  Steps steps(node, graph);
  const EdgeId biased = steps.add("Add", {node.inputs[0], node.inputs[1]});
  steps.add("Add", {biased, node.inputs[2]}, node.outputs[0]);
  return steps.nodes;
}

void op_bias_split_gelu(Call& c) {
  const Value x = add(c, c.in(0), c.in(1));
  const int64_t half = x.extent(-1) / 2;
  c.set(0, multiply(c, x.sliced(-1, 0, half), compute(c, F::kGelu, {x.sliced(-1, half, half)})));
}

constexpr Takes kAny = Takes::kAll;

// Of the nodes that have been rewritten. Null if none of them writes the edge.
const Node* writer_of(EdgeId id, const Graph& graph) {
  const auto found = std::ranges::find_if(
      graph.nodes, [&](const Node& node) { return std::ranges::count(node.outputs, id) > 0; });
  return found == graph.nodes.end() ? nullptr : &*found;
}

bool is_part_of_spectrum(EdgeId id, const Graph& graph) {
  constexpr std::string_view kViews[] = {"Cast",  "Gather",  "Reshape",   "Slice",
                                         "Split", "Squeeze", "Transpose", "Unsqueeze"};
  const Node* node = writer_of(id, graph);
  while (node != nullptr && node->is_any_of(kViews)) node = writer_of(node->inputs[0], graph);
  return node != nullptr && (node->type == "STFT" || node->type == "DFT");
}

// PyTorch exports angle() as Atan(imaginary / real). The CPU provider leaves rounding noise in a
// spectrum's empty bins, and Kokoro relies on that. Ours can be exactly 0, and get angle()'s 0.
std::vector<Node> with_phase_of_zero(const Node& node, Graph& graph) {
  const Node* const ratio = writer_of(node.inputs[0], graph);
  if (ratio == nullptr || ratio->type != "Div" || !is_part_of_spectrum(ratio->inputs[0], graph) ||
      !is_part_of_spectrum(ratio->inputs[1], graph)) {
    return {node};
  }
  Steps steps(node, graph);
  const EdgeId zero = graph.add_constant(scalar(*graph.edges[node.inputs[0]].type(), 0));
  const auto test = [&](const char* type, EdgeId a, EdgeId b) {
    return steps.add(type, {a, b}, steps.add_edge(ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL));
  };
  const EdgeId on_axis = test("Equal", ratio->inputs[0], zero);
  const EdgeId is_empty = test("And", on_axis, test("Equal", ratio->inputs[1], zero));
  steps.add("Atan", {steps.add("Where", {is_empty, zero, node.inputs[0]})}, node.outputs[0]);
  return steps.nodes;
}

// Broadcasting had another rule before opset 7.
constexpr Operator kElementwiseOperators[] = {
    {"Cast", [](Call& c) { c.set(0, cast(c, c.in(0), c.output_type(0))); }, kAny, 6},
    {.type = "CastLike", .rewrite = without_type_input},
    {"Add", op_map<F::kAdd>, kAny, 7},
    {"Sub", op_map<F::kSub>, kAny, 7},
    {"Mul", op_map<F::kMul>, kAny, 7},
    {"Div", [](Call& c) { apply_to_inputs(c, is_floating(c.in(0).type) ? F::kDiv : F::kDivTrunc); },
     kAny, 7},
    {"Mod",
     [](Call& c) { apply_to_inputs(c, c.node.integer("fmod") != 0 ? F::kFmod : F::kRemainder); }},
    {"Pow", op_pow, kAny, 7},
    {"Sum", op_fold<F::kAdd>},
    {"Max", op_fold<F::kMax>},
    {"Min", op_fold<F::kMin>},
    {"Mean",
     [](Call& c) {
       c.set(0, divide(c, folded<F::kAdd>(c), static_cast<double>(c.node.inputs.size())));
     }},
    {"Clip", op_clip},
    {"Where", op_map<F::kWhere>},
    {"Equal", op_map<F::kEqual>, kAny, 7},
    {"Less", op_map<F::kLess>, kAny, 7},
    {"LessOrEqual", op_map<F::kLessEqual>},
    {"Greater", op_map<F::kGreater>, kAny, 7},
    {"GreaterOrEqual", op_map<F::kGreaterEqual>},
    {"And", op_map<F::kAnd>, kAny, 7},
    {"Or", op_map<F::kOr>, kAny, 7},
    {"Xor", op_map<F::kXor>, kAny, 7},
    {"Not", [](Call& c) { apply_to_inputs(c, F::kEqual, {0}); }},
    {"BitwiseAnd", op_map<F::kBitAnd>},
    {"BitwiseOr", op_map<F::kBitOr>},
    {"BitwiseXor", op_map<F::kBitXor>},
    {"BitwiseNot", [](Call& c) { apply_to_inputs(c, F::kBitXor, {-1}); }},
    {"BitShift",
     [](Call& c) {
       apply_to_inputs(c, c.node.text("direction") == "LEFT" ? F::kShiftLeft : F::kShiftRight);
     }},
    {"IsNaN", op_map<F::kIsNan>},
    {"IsInf", op_is_inf},
    {"Neg", op_map<F::kNeg>},
    {"Abs", op_map<F::kAbs>},
    {"Sign", op_map<F::kSign>},
    {"Floor", op_map<F::kFloor>},
    {"Ceil", op_map<F::kCeil>},
    {"Round", op_map<F::kRound>},
    {"Reciprocal", op_map<F::kReciprocal>},
    {"Sqrt", op_map<F::kSqrt>},
    {"Exp", op_map<F::kExp>},
    {"Expm1", op_map<F::kExpm1>},
    {"Log", op_map<F::kLog>},
    {"Log1p", op_map<F::kLog1p>},
    {"Erf", op_map<F::kErf>},
    {"Sin", op_map<F::kSin>},
    {"Cos", op_map<F::kCos>},
    {"Tan", op_map<F::kTan>},
    {"Asin", op_map<F::kAsin>},
    {"Acos", op_map<F::kAcos>},
    {.type = "Atan", .run = op_map<F::kAtan>, .rewrite = with_phase_of_zero},
    {"Sinh", op_map<F::kSinh>},
    {"Cosh", op_map<F::kCosh>},
    {"Tanh", op_map<F::kTanh>},
    {"Asinh", op_map<F::kAsinh>},
    {"Acosh", op_map<F::kAcosh>},
    {"Atanh", op_map<F::kAtanh>},
    {"Relu", op_map<F::kRelu>},
    {"PRelu", op_map<F::kLeakyRelu>, Takes::kReals, 7},
    {"LeakyRelu", [](Call& c) { apply_to_inputs(c, F::kLeakyRelu, {c.node.real("alpha", 0.01)}); }},
    {"ThresholdedRelu",
     [](Call& c) {
       c.set(0, compute(c, F::kThreshold, {c.in(0), c.in(0), c.node.real("alpha", 1), 0.0}));
     }},
    {"Elu", [](Call& c) { apply_to_inputs(c, F::kElu, {c.node.real("alpha", 1), 1, 1}); }},
    {"Selu",
     [](Call& c) { apply_to_inputs(c, F::kElu, {c.node.real("alpha"), c.node.real("gamma"), 1}); }},
    {"Celu",
     [](Call& c) {
       apply_to_inputs(c, F::kElu, {c.node.real("alpha", 1), 1, 1 / c.node.real("alpha", 1)});
     }},
    {"Sigmoid", op_map<F::kSigmoid>},
    {"HardSigmoid",
     [](Call& c) {
       apply_to_inputs(c, F::kHardSigmoid, {c.node.real("alpha", 0.2), c.node.real("beta", 0.5)});
     }},
    {"HardSwish", op_map<F::kHardSwish>},
    {"Softplus", [](Call& c) { apply_to_inputs(c, F::kSoftplus, {1, 40}); }},
    {"Softsign",
     [](Call& c) { c.set(0, divide(c, c.in(0), add(c, compute(c, F::kAbs, {c.in(0)}), 1.0))); }},
    {"Mish", op_map<F::kMish>},
    {"Shrink", op_shrink, Takes::kReals},
    {"Swish", [](Call& c) { c.set(0, swish(c, c.in(0))); }},
    {"SwiGLU", [](Call& c) { c.set(0, multiply(c, swish(c, c.in(0)), c.in(1))); }},
    {"Gelu", op_gelu},
    {"com.microsoft.QuickGelu", [](Call& c) { c.set(0, swish(c, c.in(0))); }},
    {.type = "com.microsoft.Gelu", .rewrite = split_bias_gelu},
    {.type = "com.microsoft.BiasGelu", .rewrite = split_bias_gelu},
    {.type = "com.microsoft.FastGelu", .rewrite = split_bias_gelu},
    {.type = "com.microsoft.BiasAdd", .rewrite = split_bias_add},
    {"com.microsoft.BiasSplitGelu", op_bias_split_gelu},
};

}  // namespace

Operators elementwise_operators() { return kElementwiseOperators; }

}  // namespace oldflame::onnx
