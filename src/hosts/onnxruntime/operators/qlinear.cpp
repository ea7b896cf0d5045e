// ONNX Runtime's QLinear operators, each of which is a float operator between DequantizeLinear and
// QuantizeLinear. Those that multiply matrices of bytes are in quantize_int8.cpp.
#include "onnxruntime/operator.hpp"
#include "onnxruntime/ort.hpp"
#include "onnxruntime/window.hpp"

namespace oldflame::onnx {
namespace {

constexpr std::string_view kPrefix = "com.microsoft.QLinear";
constexpr const char* kMoveAxis = "oldflame.MoveAxis";

class FloatSteps : public Steps {
 public:
  FloatSteps(const Node& node, Graph& graph) : Steps(node, graph), node_(node) {}

  // The codes are that input, and their scale and zero point the next two.
  EdgeId dequantised(size_t input) {
    return add_float("DequantizeLinear",
                     {node_.input(input), node_.input(input + 1), node_.input(input + 2)});
  }

  // The operator that the node is named after, with the node's attributes.
  EdgeId operate(std::vector<EdgeId> inputs) {
    const EdgeId result = add_float(node_.type.substr(kPrefix.size()), std::move(inputs));
    nodes.back().attributes = node_.attributes;
    nodes.back().version = static_cast<int>(node_.integer("opset", kFusedVersion));
    return result;
  }

  EdgeId moved(EdgeId x, int64_t from, int64_t to) {
    const EdgeId result = add_float(kMoveAxis, {x});
    nodes.back().attributes["axes"].ints = {from, to};
    return result;
  }

  // The output's scale is that input, and its zero point the next.
  std::vector<Node> quantised(EdgeId result, size_t scale) {
    add("QuantizeLinear", {result, node_.input(scale), node_.input(scale + 1)}, node_.outputs[0]);
    return nodes;
  }

 private:
  EdgeId add_float(std::string type, std::vector<EdgeId> inputs) {
    return add(std::move(type), std::move(inputs), add_edge(ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT));
  }

  const Node& node_;
};

std::vector<Node> split_unary(const Node& node, Graph& graph) {
  FloatSteps steps(node, graph);
  const EdgeId x = steps.dequantised(0);
  if (node.integer("channels_last") == 0) return steps.quantised(steps.operate({x}), 3);
  return steps.quantised(steps.moved(steps.operate({steps.moved(x, -1, 1)}), 1, -1), 3);
}

std::vector<Node> split_binary(const Node& node, Graph& graph) {
  FloatSteps steps(node, graph);
  return steps.quantised(steps.operate({steps.dequantised(0), steps.dequantised(3)}), 6);
}

std::vector<Node> split_where(const Node& node, Graph& graph) {
  FloatSteps steps(node, graph);
  return steps.quantised(
      steps.operate({node.inputs[0], steps.dequantised(1), steps.dequantised(4)}), 7);
}

std::vector<Node> split_concat(const Node& node, Graph& graph) {
  FloatSteps steps(node, graph);
  std::vector<EdgeId> parts;
  for (size_t input = 2; input < node.inputs.size(); input += 3) {
    parts.push_back(steps.dequantised(input));
  }
  return steps.quantised(steps.operate(parts), 0);
}

void op_move_axis(Call& c) {
  const Ints axes = c.node.integers("axes");
  c.set(0, c.in(0).moved(axes[0], axes[1]));
}

constexpr Operator kQLinearOperators[] = {
    {.type = "com.microsoft.QLinearAdd", .rewrite = split_binary},
    {.type = "com.microsoft.QLinearMul", .rewrite = split_binary},
    {.type = "com.microsoft.QLinearSigmoid", .rewrite = split_unary},
    {.type = "com.microsoft.QLinearLeakyRelu", .rewrite = split_unary},
    {.type = "com.microsoft.QLinearSoftmax", .rewrite = split_unary},
    {.type = "com.microsoft.QLinearGlobalAveragePool", .rewrite = split_unary},
    {.type = "com.microsoft.QLinearAveragePool",
     .refuse = refuse_many_window_axes,
     .rewrite = split_unary},
    {.type = "com.microsoft.QLinearWhere", .rewrite = split_where},
    {.type = "com.microsoft.QLinearConcat", .rewrite = split_concat},
    {kMoveAxis, op_move_axis},
};

}  // namespace

Operators qlinear_operators() { return kQLinearOperators; }

}  // namespace oldflame::onnx
