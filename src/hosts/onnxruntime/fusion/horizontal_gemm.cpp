// GEMMs of one input with several weights, such as queries, keys and values, become one GEMM.
// A wide one fills more of the card.
#include <algorithm>
#include <cstring>

#include "onnxruntime/fusion.hpp"

namespace oldflame::onnx {
namespace {

// More would keep many layers' results alive at once.
constexpr size_t kMostSiblings = 3;
// Keeps each part of the result aligned for vector loads.
constexpr int64_t kColumnMultiple = 8;

int axis_of_columns(const Node& node) { return node.integer("transB") != 0 ? 0 : 1; }

bool may_join(const Node& node, const Graph& graph, const std::vector<int>& readers) {
  if ((node.type != "MatMul" && node.type != "Gemm") || node.integer("transA") != 0 ||
      node.real("alpha", 1) != 1 || node.real("beta", 1) != 1 ||
      node.input(kResidualInput) != kAbsent || !node.activation.is_identity()) {
    return false;
  }
  const Value& weights = graph.edges[node.inputs[1]].constant;
  if (weights.rank() != 2 || !weights.is_dense() || readers[node.inputs[1]] != 1) return false;
  const int64_t columns = weights.shape[axis_of_columns(node)];
  const EdgeId bias = node.input(kBiasInput);
  return weights.elements() > 0 && columns % kColumnMultiple == 0 &&
         (bias == kAbsent || graph.edges[bias].constant.shape == Ints{columns});
}

bool are_siblings(const Node& a, const Node& b, const Graph& graph) {
  const auto depth = [&](const Node& node) {
    return graph.edges[node.inputs[1]].constant.shape[1 - axis_of_columns(node)];
  };
  return a.inputs[0] == b.inputs[0] && a.type == b.type &&
         axis_of_columns(a) == axis_of_columns(b) && depth(a) == depth(b);
}

// Of dense constants, seen as so many rows. One that is absent gives zeros.
std::vector<std::byte> side_by_side(const std::vector<Value>& parts, const Ints& widths,
                                    int64_t rows, int64_t column_bytes) {
  std::vector<std::byte> bytes;
  for (int64_t row = 0; row < rows; ++row) {
    for (size_t i = 0; i < parts.size(); ++i) {
      const size_t size = widths[i] * column_bytes, end = bytes.size();
      bytes.resize(end + size);
      if (parts[i]) std::memcpy(&bytes[end], parts[i].storage->host + row * size, size);
    }
  }
  return bytes;
}

// The first of the group gives way to the GEMM and a Split, which copies nothing. Each may still
// need its Reshape.
void join(const std::vector<size_t>& group, Graph& graph,
          std::vector<std::vector<Node>>& replaced) {
  const Node& first = graph.nodes[group[0]];
  const int axis = axis_of_columns(first);
  std::vector<Value> weights, biases;
  Ints widths;
  int64_t columns = 0;
  for (const size_t i : group) {
    const EdgeId bias = graph.nodes[i].input(kBiasInput);
    weights.push_back(graph.edges[graph.nodes[i].inputs[1]].constant);
    biases.push_back(bias == kAbsent ? Value() : graph.edges[bias].constant);
    columns += widths.emplace_back(weights.back().shape[axis]);
  }
  const DType type = weights[0].type;
  Ints shape = weights[0].shape;
  shape[axis] = columns;
  const int64_t rows = axis == 1 ? shape[0] : 1, run = axis == 1 ? 1 : shape[1];
  std::vector inputs = {
      first.inputs[0], graph.add_constant(literal_bytes(
                           type, shape, side_by_side(weights, widths, rows, run * size_of(type))))};
  if (std::ranges::any_of(biases, [](const Value& bias) { return static_cast<bool>(bias); })) {
    inputs.push_back(graph.add_constant(
        literal_bytes(type, {columns}, side_by_side(biases, widths, 1, size_of(type)))));
  }

  Steps steps(first, graph);
  Node split = {"Split", first.name, kFusedVersion, {steps.add(first.type, inputs)}};
  steps.nodes.back().attributes = first.attributes;
  split.attributes = {{"axis", {.ints = {-1}}}, {"split", {.ints = widths}}};
  for (const size_t i : group) {
    const Node& node = graph.nodes[i];
    Steps after(node, graph);
    const EdgeId to = node.input(kReshapeInput);
    split.outputs.push_back(to == kAbsent ? node.outputs[0] : after.add_edge());
    if (to != kAbsent) after.add("Reshape", {split.outputs.back(), to}, node.outputs[0]);
    replaced[i] = after.nodes;
  }
  replaced[group[0]].insert(replaced[group[0]].begin(), {steps.nodes[0], split});
}

}  // namespace

void fuse_gemms_horizontally(Graph& graph) {
  std::vector<int> readers(graph.edges.size());
  std::vector<std::vector<Node>> replaced;
  for (const Node& node : graph.nodes) {
    replaced.push_back({node});
    for (const EdgeId id : node.inputs) {
      if (id != kAbsent) ++readers[id];
    }
  }
  std::vector<std::vector<size_t>> groups;
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    if (!may_join(graph.nodes[i], graph, readers)) continue;
    const auto found = std::ranges::find_if(groups, [&](const std::vector<size_t>& group) {
      return group.size() < kMostSiblings &&
             are_siblings(graph.nodes[group[0]], graph.nodes[i], graph);
    });
    (found != groups.end() ? *found : groups.emplace_back()).push_back(i);
  }
  for (const std::vector<size_t>& group : groups) {
    if (group.size() > 1) join(group, graph, replaced);
  }
  graph.nodes.clear();
  for (std::vector<Node>& nodes : replaced)
    std::ranges::move(nodes, std::back_inserter(graph.nodes));
}

}  // namespace oldflame::onnx
