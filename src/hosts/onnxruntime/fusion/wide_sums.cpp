// Keeps the terms of a sum of halves, the sum and what is computed from it alone in FP32. Rounded,
// a sum of squares may overflow, and the logarithm of a sum near 1 has no digits left.
#include <algorithm>

#include "onnxruntime/fusion.hpp"
#include "onnxruntime/ort.hpp"

namespace oldflame::onnx {
namespace {

// All of these read any float types, and write their output's.
constexpr std::string_view kSums[] = {"ReduceSum", "ReduceMean", "ReduceSumSquare", "ReduceL1",
                                      "ReduceL2"};
constexpr std::string_view kArithmetic[] = {"Add", "Sub", "Mul",  "Div", "Pow",       "Neg",
                                            "Abs", "Exp", "Sqrt", "Log", "Reciprocal"};

}  // namespace

void widen_sums(Graph& graph) {
  std::vector<bool> must_stay(graph.edges.size()), summed(must_stay), from_sums(must_stay);
  for (const EdgeId id : graph.outputs) must_stay[id] = true;
  for (const Node& node : graph.nodes) {
    for (const EdgeId id : node.inputs) {
      if (id == kAbsent) continue;
      if (node.is_any_of(kSums)) {
        summed[id] = true;
      } else if (!node.is_any_of(kArithmetic)) {
        must_stay[id] = true;
      }
    }
  }
  const auto is_from_sums = [&](EdgeId id) { return from_sums[id]; };
  const auto is_small = [&](EdgeId id) { return from_sums[id] || graph.edges[id].constant; };
  for (const Node& node : graph.nodes) {
    if (!node.is_any_of(kSums) && !node.is_any_of(kArithmetic)) continue;
    const EdgeId id = node.outputs[0];
    Edge& edge = graph.edges[id];
    if (must_stay[id] || (edge.type() != DType::kF16 && edge.type() != DType::kBF16)) continue;
    from_sums[id] = node.is_any_of(kSums) || (std::ranges::any_of(node.inputs, is_from_sums) &&
                                              std::ranges::all_of(node.inputs, is_small));
    if (from_sums[id] || summed[id]) edge.onnx_type = ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT;
  }
}

}  // namespace oldflame::onnx
