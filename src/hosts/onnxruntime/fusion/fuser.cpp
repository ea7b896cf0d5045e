#include "onnxruntime/fusion/fuser.hpp"

namespace oldflame::onnx {

void become(Node& node, std::string type, std::vector<EdgeId> inputs,
            decltype(Node::attributes) attributes) {
  node = {std::move(type),   node.name,    kFusedVersion,
          std::move(inputs), node.outputs, std::move(attributes)};
}

void Fuser::index() {
  writers_.assign(graph_.edges.size(), nullptr);
  readers_.assign(graph_.edges.size(), 0);
  for (const EdgeId id : graph_.outputs) ++readers_[id];
  for (Node& node : graph_.nodes) {
    note_reads(node, 1);
    if (node.outputs.size() == 1 && node.outputs[0] != kAbsent) writers_[node.outputs[0]] = &node;
  }
}

void Fuser::note_reads(const Node& node, int change) {
  for (const EdgeId id : node.inputs) {
    if (id == kAbsent) continue;
    readers_[id] += change;
    if (readers_[id] > 0 || writers_[id] == nullptr) continue;
    note_reads(std::exchange(*std::exchange(writers_[id], nullptr), {}), -1);
  }
}

void Fuser::apply(bool (Fuser::*rule)(Node&)) {
  index();
  for (Node& node : graph_.nodes) {
    const Node before = node;
    if (!(this->*rule)(node)) continue;
    note_reads(node, 1);
    note_reads(before, -1);
  }
  std::erase_if(graph_.nodes, [](const Node& node) { return node.type.empty(); });
}

void fuse_qdq(Graph& graph, bool has_dp4a) {
  Fuser fuser(graph);
  fuser.apply(&Fuser::qdq_product);
  if (has_dp4a) fuser.apply(&Fuser::qdq_convolution);
}

void fuse(Graph& graph) {
  Fuser fuser(graph);
  for (const auto rule : {&Fuser::layer_norm, &Fuser::norm_weights, &Fuser::group_norm,
                          &Fuser::gelu, &Fuser::tanh_gelu, &Fuser::swish, &Fuser::attention,
                          &Fuser::integer_product, &Fuser::epilogue}) {
    fuser.apply(rule);
  }
  fuse_gemms_horizontally(graph);
  widen_sums(graph);
}

}  // namespace oldflame::onnx
