// Matches patterns of nodes, and rewrites them.
#pragma once

#include <cmath>
#include <utility>

#include "onnxruntime/fusion.hpp"

namespace oldflame::onnx {

// A rule looks back from a node. It may rewrite that node so that it reads what its private
// sources read, and these are then dropped. So the order of the nodes stays valid.
class Fuser {
 public:
  explicit Fuser(Graph& graph) : graph_(graph) {}

  void apply(bool (Fuser::*rule)(Node&));

  // norm_gelu_attention.cpp
  bool layer_norm(Node& node);
  bool norm_weights(Node& node);
  bool group_norm(Node& node);
  bool gelu(Node& node);
  bool tanh_gelu(Node& node);
  bool swish(Node& node);
  bool attention(Node& node);
  // qdq_int8.cpp
  bool integer_product(Node& node);
  bool qdq_product(Node& node);
  bool qdq_convolution(Node& node);
  // epilogue.cpp
  bool epilogue(Node& node);

 private:
  void index();
  void note_reads(const Node& node, int change);

  // The node of this type that writes `edge`, if exactly `readers` inputs read it.
  const Node* source(EdgeId edge, std::string_view type, int readers = 1) const {
    if (edge == kAbsent || readers_[edge] != readers) return nullptr;
    return writers_[edge] != nullptr && writers_[edge]->type == type ? writers_[edge] : nullptr;
  }
  std::optional<double> number(EdgeId edge) const {
    if (edge == kAbsent) return {};
    const Value& constant = graph_.edges[edge].constant;
    if (!constant || constant.elements() != 1 || constant.rank() > 0) return {};
    return constant.read<double>()[0];
  }
  bool is_near(EdgeId edge, double expected) const {
    const double slack = edge != kAbsent && graph_.edges[edge].type() == DType::kF16 ? 5e-4 : 1e-6;
    return number(edge) && std::abs(*number(edge) - expected) <= slack * expected;
  }
  // x, if `edge` is only read once and is x + `constant`, or x * `constant`.
  EdgeId beside(EdgeId edge, std::string_view type, double constant) const {
    const Node* const node = source(edge, type);
    if (node == nullptr) return kAbsent;
    if (is_near(node->input(1), constant)) return node->input(0);
    return type != "Div" && type != "Pow" && is_near(node->input(0), constant) ? node->input(1)
                                                                               : kAbsent;
  }
  bool is_float(EdgeId edge) const {
    return graph_.edges[edge].type() && kernels::is_float(*graph_.edges[edge].type());
  }
  bool is_zero(EdgeId edge) const {
    const Node* const writer = writers_[edge];
    if (writer != nullptr && writer->type == "Cast") return is_zero(writer->input(0));
    const Value& constant = graph_.edges[edge].constant;
    return constant && constant.rank() <= 1 && constant.elements() == 1 &&
           constant.read<double>()[0] == 0;
  }
  std::optional<kernels::Activation> activation_of(const Node& node) const;
  // The square root by which the node divides its first input, in any of three spellings.
  const Node* dividing_root(const Node& node) const;
  EdgeId row_mean_of(EdgeId edge) const;
  // x and g, if the node gives x * (1 + g) / 2 in any order.
  std::pair<EdgeId, EdgeId> half_gated(const Node& node) const;

  // The DequantizeLinear that makes `edge` from bytes, with one scale, or with one for each index
  // of the `axis` of constant weights.
  const Node* dequantised(EdgeId edge, std::optional<int64_t> axis = {}) const;
  bool on_bytes(Node& node, const char* type, int64_t weights_axis) const;

  Graph& graph_;
  std::vector<Node*> writers_;
  std::vector<int> readers_;
};

// Makes the node another operator, with the same name and outputs.
void become(Node& node, std::string type, std::vector<EdgeId> inputs,
            decltype(Node::attributes) attributes = {});

}  // namespace oldflame::onnx
