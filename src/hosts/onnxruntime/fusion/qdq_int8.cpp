// GEMMs and convolutions of bytes, with the nodes that scale them.
#include "onnxruntime/fusion/fuser.hpp"

namespace oldflame::onnx {

// float(a b) * (a's scale * b's scale) + bias, as dynamic quantisation leaves it.
bool Fuser::integer_product(Node& node) {
  for (const int side : {0, 1}) {
    const EdgeId other = node.input(1 - side);
    if (const Node* const biased =
            node.type == "Add" ? source(node.input(side), kIntegerToFloat) : nullptr) {
      if (biased->input(kIntegerBiasInput) != kAbsent || !graph_.edges[other].constant) continue;
      std::vector<EdgeId> inputs = biased->inputs;
      inputs.resize(kIntegerBiasInput, kAbsent);
      inputs.push_back(other);
      become(node, kIntegerToFloat, std::move(inputs));
      return true;
    }
    const Node* const cast = node.type == "Mul" ? source(node.input(side), "Cast") : nullptr;
    const Node* const product = cast != nullptr ? source(cast->input(0), "MatMulInteger") : nullptr;
    if (product == nullptr || !is_float(other)) continue;
    const Node* const scales = source(other, "Mul");
    become(node, kIntegerToFloat,
           {product->input(0), product->input(1), scales != nullptr ? scales->input(0) : kAbsent,
            scales != nullptr ? scales->input(1) : other, product->input(2), product->input(3)});
    return true;
  }
  return false;
}

const Node* Fuser::dequantised(EdgeId edge, std::optional<int64_t> axis) const {
  const Node* const node = writers_[edge];
  if (node == nullptr || !node->type.ends_with("DequantizeLinear")) return nullptr;
  const Edge& codes = graph_.edges[node->input(0)];
  if (codes.type() != DType::kI8 && codes.type() != DType::kU8) return nullptr;
  const Value& scale = graph_.edges[node->input(1)].constant;
  if (!scale || scale.rank() > 1 || node->integer("block_size") != 0) return nullptr;
  if (scale.elements() == 1) return node;
  const int rank = codes.constant.rank();
  const bool fits = axis && rank > 1 && (node->integer("axis", 1) - *axis) % rank == 0;
  return fits ? node : nullptr;
}

bool Fuser::on_bytes(Node& node, const char* type, int64_t weights_axis) const {
  const Node* const x = dequantised(node.input(0));
  const Node* const w = dequantised(node.input(1), weights_axis);
  if (x == nullptr || w == nullptr) return false;
  become(node, type,
         {x->input(0), w->input(0), x->input(1), w->input(1), x->input(2), w->input(2),
          node.input(kBiasInput)},
         node.attributes);
  return true;
}

bool Fuser::qdq_product(Node& node) {
  if (node.type == "MatMul") return on_bytes(node, kIntegerToFloat, -1);
  if (node.type != "Gemm" || node.integer("transA") != 0) return false;
  if (node.real("alpha", 1) != 1 || node.real("beta", 1) != 1) return false;
  const Node* const weights = writers_[node.input(1)];
  if (weights == nullptr || weights->inputs.empty()) return false;
  if (graph_.edges[weights->inputs[0]].constant.rank() != 2) return false;
  return on_bytes(node, kIntegerToFloat, node.integer("transB") != 0 ? 0 : 1);
}

bool Fuser::qdq_convolution(Node& node) {
  return node.type == "Conv" && node.integer("group", 1) == 1 && on_bytes(node, kQdqConv, 0);
}

}  // namespace oldflame::onnx
