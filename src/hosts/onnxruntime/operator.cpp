#include "onnxruntime/operator.hpp"

#include <algorithm>
#include <array>

#include "onnxruntime/coded_types.hpp"

namespace oldflame::onnx {
namespace {

// A later opset may give any operator a meaning that we do not know.
constexpr int kNewestOpset = 29;

constexpr auto kOnnxTypeNames = std::to_array<std::string_view>(
    {"sequence or optional", "float", "uint8", "int8", "uint16", "int16", "int32", "int64",
     "string", "bool", "float16", "double", "uint32", "uint64", "complex64", "complex128",
     "bfloat16"});

}  // namespace

std::string refuse_type(const Edge& edge) {
  const auto type = static_cast<size_t>(edge.onnx_type);
  const CodedType* const coded = find_coded_type(edge.onnx_type);
  std::string name = fmt::format("type {}", type);
  if (coded != nullptr) name = coded->name;
  if (type < kOnnxTypeNames.size()) name = kOnnxTypeNames[type];
  return fmt::format("there is no kernel for its {} values", name);
}

const Operator* find_operator(std::string_view type) {
  static const auto table = [] {
    std::map<std::string_view, const Operator*> all;
    for (const Operators family : {view_operators(),
                                   layout_operators(),
                                   elementwise_operators(),
                                   reduction_operators(),
                                   indexing_operators(),
                                   gemm_operators(),
                                   conv_operators(),
                                   pool_operators(),
                                   resize_operators(),
                                   vision_operators(),
                                   norm_operators(),
                                   attention_operators(),
                                   contrib_attention_operators(),
                                   recurrent_operators(),
                                   quantised_operators(),
                                   einsum_operators(),
                                   matmul_nbits_operators(),
                                   qlinear_operators(),
                                   coded_operators(),
                                   random_operators(),
                                   signal_operators(),
                                   unique_operators(),
                                   deform_conv_operators()}) {
      for (const Operator& row : family) all.emplace(row.type, &row);
    }
    return all;
  }();
  const auto found = table.find(type);
  return found == table.end() ? nullptr : found->second;
}

ops::Refusal refusal(const Node& node, const Graph& graph) {
  const Operator* const row = find_operator(node.type);
  if (row == nullptr) return "Oldflame does not have this operator";
  if (node.version < row->since || node.version > kNewestOpset) {
    return fmt::format("Oldflame does not have its definition of opset {}", node.version);
  }
  for (const auto* side : {&node.inputs, &node.outputs}) {
    for (const EdgeId id : *side) {
      if (id == kAbsent) continue;
      const Edge& edge = graph.edges[id];
      const CodedType* const coded = find_coded_type(edge.onnx_type);
      const bool typed =
          coded != nullptr ? takes_coded_type(node, graph, *coded) : edge.type().has_value();
      if (!typed) return refuse_type(edge);
      if (edge.shape && edge.shape->size() > ops::kMaxRank) {
        return fmt::format("'{}' has more than {} axes", edge.name, ops::kMaxRank);
      }
    }
  }
  if (row->takes != Takes::kAll) {
    const Edge& first = graph.edges[node.inputs.at(0)];
    const auto fits = row->takes == Takes::kReals ? is_floating : kernels::is_float;
    if (!first.type() || !fits(*first.type())) return refuse_type(first);
  }
  return row->refuse != nullptr ? row->refuse(node, graph) : std::nullopt;
}

ops::Refusal refuse_others(const Node& node, std::initializer_list<size_t> inputs, size_t outputs,
                           std::initializer_list<std::string_view> integers) {
  for (size_t i = 0; i < std::max(node.inputs.size(), node.outputs.size()); ++i) {
    if (node.input(i) != kAbsent && std::ranges::count(inputs, i) == 0) {
      return fmt::format("Oldflame lacks its input {}", i);
    }
    if (node.output(i) != kAbsent && i >= outputs)
      return fmt::format("Oldflame lacks its output {}", i);
  }
  for (const auto& [name, attribute] : node.attributes) {
    const int64_t value = node.integer(name);
    if (value != 0 && value != -1 && std::ranges::count(integers, name) == 0) {
      return fmt::format("Oldflame lacks its attribute {}", name);
    }
  }
  return {};
}

}  // namespace oldflame::onnx
