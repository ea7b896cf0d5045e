// Norms, activations and attention that an exporter has spelt out in simpler operators.
#include <algorithm>
#include <array>
#include <numbers>

#include "onnxruntime/fusion/fuser.hpp"

namespace oldflame::onnx {

EdgeId Fuser::row_mean_of(EdgeId edge) const {
  const Node* const mean = source(edge, "ReduceMean");
  if (mean == nullptr || mean->integer("keepdims", 1) == 0) return kAbsent;
  Ints axes = mean->integers("axes");
  if (mean->input(1) != kAbsent && graph_.edges[mean->input(1)].constant) {
    axes = graph_.edges[mean->input(1)].constant.read<int64_t>();
  }
  const std::optional<Ints>& shape = graph_.edges[mean->input(0)].shape;
  const bool last = axes == Ints{-1} || (shape && axes == Ints{std::ssize(*shape) - 1});
  return last ? mean->input(0) : kAbsent;
}

const Node* Fuser::dividing_root(const Node& node) const {
  if (node.type != "Mul") return node.type == "Div" ? source(node.input(1), "Sqrt") : nullptr;
  if (const Node* const inverse = source(node.input(1), "Reciprocal"))
    return source(inverse->input(0), "Sqrt");
  const Node* const quotient = source(node.input(1), "Div");
  return quotient != nullptr && number(quotient->input(0)) == 1 ? source(quotient->input(1), "Sqrt")
                                                                : nullptr;
}

// d / sqrt(mean(d^2) + epsilon), where d is x - mean(x) or any tensor.
bool Fuser::layer_norm(Node& node) {
  const Node* const root = dividing_root(node);
  const Node* const sum = root != nullptr ? source(root->input(0), "Add") : nullptr;
  if (sum == nullptr || !number(sum->input(1)) || !is_float(node.input(0))) return false;
  if (beside(row_mean_of(sum->input(0)), "Pow", 2) != node.input(0)) return false;
  const Node* const centre = source(node.input(0), "Sub", 2);
  const bool centred = centre != nullptr && row_mean_of(centre->input(1)) == centre->input(0);
  become(node, centred ? "LayerNormalization" : "RMSNormalization",
         {centred ? centre->input(0) : node.input(0)},
         {{"epsilon", {.floats = {*number(sum->input(1))}}}});
  return true;
}

bool Fuser::norm_weights(Node& node) {
  const size_t slot = node.type == "Mul" ? 1 : 2;
  if (node.type != "Mul" && node.type != "Add") return false;
  for (const int side : {0, 1}) {
    const Node* norm = source(node.input(side), "LayerNormalization");
    if (norm == nullptr && slot == 1) norm = source(node.input(side), "RMSNormalization");
    const EdgeId weights = node.input(1 - side);
    if (norm == nullptr || norm->version != kFusedVersion || norm->inputs.size() != slot) continue;
    const Value& constant = graph_.edges[weights].constant;
    if (!constant || constant.rank() != 1) continue;
    std::vector<EdgeId> inputs = norm->inputs;
    inputs.push_back(weights);
    become(node, norm->type, std::move(inputs), norm->attributes);
    return true;
  }
  return false;
}

// PyTorch writes it as a plain instance norm between two reshapes, a product and a sum.
bool Fuser::group_norm(Node& node) {
  const Node* const scaled = node.type == "Add" ? source(node.input(0), "Mul") : nullptr;
  const Node* const back = scaled != nullptr ? source(scaled->input(0), "Reshape") : nullptr;
  const Node* const norm =
      back != nullptr ? source(back->input(0), "InstanceNormalization") : nullptr;
  if (norm == nullptr || back->integer("allowzero") != 0) return false;
  for (const int i : {1, 2}) {
    const Value& constant = graph_.edges[norm->input(i)].constant;
    if (!constant || constant.read<double>() != std::vector<double>(constant.elements(), 2 - i)) {
      return false;
    }
  }
  become(node, kFusedGroupNorm, {norm->input(0), back->input(1), scaled->input(1), node.input(1)},
         norm->attributes);
  return true;
}

std::pair<EdgeId, EdgeId> Fuser::half_gated(const Node& node) const {
  if (node.type != "Mul" || !is_float(node.input(0))) return {kAbsent, kAbsent};
  for (const int side : {0, 1}) {
    const Node* const inner = source(node.input(side), "Mul");
    if (inner == nullptr) continue;
    std::array factors = {inner->input(0), inner->input(1), node.input(1 - side)};
    std::ranges::sort(factors);
    do {
      const EdgeId gate = beside(factors[1], "Add", 1);
      if (gate != kAbsent && is_near(factors[2], 0.5)) return {factors[0], gate};
    } while (std::ranges::next_permutation(factors).found);
  }
  return {kAbsent, kAbsent};
}

bool Fuser::gelu(Node& node) {
  const auto [x, gate] = half_gated(node);
  const Node* const erf = source(gate, "Erf");
  if (erf == nullptr || (beside(erf->input(0), "Div", std::numbers::sqrt2) != x &&
                         beside(erf->input(0), "Mul", 1 / std::numbers::sqrt2) != x)) {
    return false;
  }
  become(node, "Gelu", {x});
  return true;
}

bool Fuser::tanh_gelu(Node& node) {
  const auto [x, gate] = half_gated(node);
  const Node* const tanh = source(gate, "Tanh");
  if (tanh == nullptr) return false;
  const Node* const sum = source(beside(tanh->input(0), "Mul", 0.7978845608), "Add");
  if (sum == nullptr || sum->input(0) != x) return false;
  if (beside(beside(sum->input(1), "Mul", 0.044715), "Pow", 3) != x) return false;
  become(node, "Gelu", {x}, {{"approximate", {.strings = {"tanh"}}}});
  return true;
}

bool Fuser::swish(Node& node) {
  for (const int side : {0, 1}) {
    const Node* const gate = node.type == "Mul" ? source(node.input(side), "Sigmoid") : nullptr;
    if (gate == nullptr || gate->input(0) != node.input(1 - side)) continue;
    become(node, "Swish", {gate->input(0)});
    return true;
  }
  return false;
}

// softmax(q k * scale + mask) v
bool Fuser::attention(Node& node) {
  if (node.type != "MatMul" || node.inputs.size() != 2 || !is_float(node.input(1))) return false;
  const Node* softmax = source(node.input(0), "Softmax");
  // A query that sees no key gets zeros. PyTorch knows it by NaN, and ONNX's Attention by its mask.
  const Node* const guard = source(node.input(0), "Where");
  EdgeId zeroed = kAbsent;
  if (guard != nullptr) {
    if (!is_zero(guard->input(1))) return false;
    const Node* const test = source(guard->input(0), "IsNaN");
    if (test == nullptr || test->input(0) != guard->input(2)) zeroed = guard->input(0);
    softmax = source(guard->input(2), "Softmax", zeroed == kAbsent ? 2 : 1);
  }
  if (softmax == nullptr) return false;
  const std::optional<Ints>& shape = graph_.edges[softmax->input(0)].shape;
  const int64_t axis = softmax->integer("axis", softmax->version < 13 ? 1 : -1);
  if (axis != -1 && !(shape && axis == std::ssize(*shape) - 1)) return false;

  const Node* const sum = source(softmax->input(0), "Add");
  for (const int side : {0, 1}) {
    EdgeId scores = sum != nullptr ? sum->input(side) : softmax->input(0);
    double scale = 1;
    for (const char* type : {"Div", "Mul"}) {
      const Node* const scaled = source(scores, type);
      if (scaled == nullptr || !number(scaled->input(1))) continue;
      scale *= scaled->type == "Div" ? 1 / *number(scaled->input(1)) : *number(scaled->input(1));
      scores = scaled->input(0);
    }
    const Node* const product = source(scores, "MatMul");
    if (product == nullptr || product->inputs.size() != 2) continue;
    std::vector inputs = {product->input(0),
                          product->input(1),
                          node.input(1),
                          sum != nullptr ? sum->input(1 - side) : kAbsent,
                          kAbsent,
                          kAbsent,
                          zeroed};
    for (const int i : {0, 1}) {
      const Node* const scaled = source(inputs[i], "Mul");
      if (scaled == nullptr) continue;
      inputs[i] = scaled->input(0);
      inputs[4 + i] = scaled->input(1);
    }
    become(node, kFusedAttention, std::move(inputs), {{"scale", {.floats = {scale}}}});
    if (guard != nullptr && zeroed == kAbsent) node.attributes["zero_masked"] = {};
    return true;
  }
  return false;
}

}  // namespace oldflame::onnx
