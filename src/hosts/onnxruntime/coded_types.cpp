#include "onnxruntime/coded_types.hpp"

#include <algorithm>

#include "onnxruntime/ort.hpp"

namespace oldflame::onnx {
namespace {

using ops::Float8;

constexpr int kFloat = ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT;
constexpr int kDouble = ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE;

// By the numbers of ONNX Runtime's C interface, which from 24 on are not those of a model's file.
constexpr CodedType kCodedTypes[] = {
    {13, "uint64", CodedType::kUint64, DType::kI64, 64},
    {17, "float8e4m3fn", CodedType::kFloat8, DType::kU8, 8, Float8::kE4M3FN, 448},
    {18, "float8e4m3fnuz", CodedType::kFloat8, DType::kU8, 8, Float8::kE4M3FNUZ, 240},
    {19, "float8e5m2", CodedType::kFloat8, DType::kU8, 8, Float8::kE5M2, 57344},
    {20, "float8e5m2fnuz", CodedType::kFloat8, DType::kU8, 8, Float8::kE5M2FNUZ, 57344},
    {21, "uint4", CodedType::kSmallInteger, DType::kU8, 4},
    {22, "int4", CodedType::kSmallInteger, DType::kI8, 4},
    {23, "float4e2m1", CodedType::kFloat4, DType::kU8, 4},
    {24, "uint2", CodedType::kSmallInteger, DType::kU8, 2},
    {25, "int2", CodedType::kSmallInteger, DType::kI8, 2},
    {26, "float8e8m0", CodedType::kFloat8, DType::kU8, 8, Float8::kE8M0, 0x1p127},
};

// These only move elements.
constexpr std::string_view kMoves[] = {"Compress", "Concat",    "ConstantOfShape", "Expand",
                                       "Flatten",  "Gather",    "GatherElements",  "GatherND",
                                       "Identity", "Pad",       "Reshape",         "Shape",
                                       "Size",     "Slice",     "Split",           "Squeeze",
                                       "Tile",     "Transpose", "Unsqueeze",       "Where"};
// These give the same bits for uint64 as for int64,
constexpr std::string_view kSignless[] = {
    "Add", "Sub", "Mul", "Equal", "BitCast", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitwiseNot"};
// and these do if its top bit is flipped, which gives it int64's order.
constexpr std::string_view kOrdering[] = {
    "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Max",       "Min",   "Clip",
    "TopK", "ArgMax",      "ArgMin",  "ReduceMax",      "ReduceMin", "Unique"};
constexpr std::string_view kDividing[] = {"Div", "Mod", "BitShift"};

bool casts(const Node& node) { return node.type == "Cast" || node.type == "CastLike"; }
bool quantises(const Node& node) {
  return node.type == "QuantizeLinear" || node.type == "com.microsoft.QuantizeLinear";
}
bool dequantises(const Node& node) { return node.type.ends_with("DequantizeLinear"); }

int onnx_type_of_codes(const CodedType& type) {
  if (type.codes == DType::kI64) return ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64;
  return type.codes == DType::kI8 ? ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8
                                  : ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8;
}

class Lowering : public Steps {
 public:
  Lowering(const Node& node, Graph& graph) : Steps(node, graph), node_(node), graph_(graph) {}

  void lower() {
    const auto is_coded = [&](EdgeId id) { return coded(id) != nullptr; };
    const bool has_codes =
        std::ranges::any_of(node_.inputs, is_coded) || std::ranges::any_of(node_.outputs, is_coded);
    if (!has_codes || node_.is_any_of(kMoves) || node_.is_any_of(kSignless)) {
      nodes.push_back(node_);
    } else if (casts(node_)) {
      add_cast(node_.inputs[0], node_.outputs[0]);
    } else if (node_.is_any_of(kOrdering)) {
      flip_top_bits();
    } else if (node_.is_any_of(kDividing)) {
      nodes.push_back(node_);
      nodes.back().type.insert(0, kUnsignedPrefix);
    } else {
      work_on_values();
    }
  }

 private:
  const CodedType* coded(EdgeId id) const {
    return id == kAbsent ? nullptr : find_coded_type(graph_.edges[id].onnx_type);
  }

  EdgeId add_cast(EdgeId from, EdgeId to) {
    add(kCodedCast, {from}, to);
    auto& attributes = nodes.back().attributes = node_.attributes;
    attributes["from"].ints = {graph_.edges[from].onnx_type};
    attributes["to"].ints = {graph_.edges[to].onnx_type};
    return to;
  }

  void flip_top_bits() {
    const EdgeId top = graph_.add_constant(literal<int64_t>(DType::kI64, {}, {INT64_MIN}));
    const auto flipped = [&] { return add_edge(ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64); };
    Node inner = node_;
    for (EdgeId& id : inner.inputs) {
      if (coded(id) != nullptr) id = add("BitwiseXor", {id, top}, flipped());
    }
    // Only a first output has the input's type.
    if (coded(inner.outputs[0]) != nullptr) inner.outputs[0] = flipped();
    nodes.push_back(inner);
    if (inner.outputs != node_.outputs)
      add("BitwiseXor", {inner.outputs[0], top}, node_.outputs[0]);
  }

  // QuantizeLinear, DequantizeLinear and Pow.
  void work_on_values() {
    Node inner = node_;
    for (EdgeId& id : inner.inputs) {
      const CodedType* const type = coded(id);
      if (type == nullptr || type->kind == CodedType::kSmallInteger) continue;
      id = add_cast(id, add_edge(type->is_real() ? kFloat : kDouble));
    }
    const EdgeId out = node_.outputs[0];
    const CodedType* const type = coded(out);
    if (type != nullptr) inner.outputs[0] = add_edge(type->is_real() ? kFloat : type->onnx_type);
    nodes.push_back(inner);
    if (type == nullptr) return;
    if (type->is_real()) {
      add_cast(inner.outputs[0], out);
      return;
    }
    const int count = 1 << type->bits, least = type->codes == DType::kI8 ? -count / 2 : 0;
    const auto bound = [&](int number) { return graph_.add_constant(scalar(type->codes, number)); };
    add("Clip", {inner.outputs[0], bound(least), bound(least + count - 1)}, out);
  }

  const Node& node_;
  Graph& graph_;
};

// If an input or an output has several elements in a byte, gives the partition an edge that does,
// and the node between the two.
std::optional<Node> repacking(Graph& graph, EdgeId& outer, const char* type) {
  const CodedType* const coded =
      outer == kAbsent ? nullptr : find_coded_type(graph.edges[outer].onnx_type);
  if (coded == nullptr || coded->bits >= 8) return {};
  const EdgeId inner = std::exchange(outer, static_cast<EdgeId>(graph.edges.size()));
  const Edge packed = {.name = graph.edges[inner].name,
                       .onnx_type = coded->onnx_type,
                       .shape = graph.edges[inner].shape,
                       .per_byte = 8 / coded->bits};
  graph.edges.push_back(packed);
  Node node = {type, packed.name, kFusedVersion, {inner}, {outer}};
  node.attributes["bits"].ints = {coded->bits};
  if (node.type == kUnpack) std::swap(node.inputs, node.outputs);
  return node;
}

}  // namespace

const CodedType* find_coded_type(int64_t onnx_type) {
  const auto* const found = std::ranges::find(kCodedTypes, onnx_type, &CodedType::onnx_type);
  return found == std::end(kCodedTypes) ? nullptr : found;
}

bool takes_coded_type(const Node& node, const Graph& graph, const CodedType& type) {
  if (node.is_any_of(kMoves) || casts(node)) return true;
  if (type.kind != CodedType::kUint64) return quantises(node) || dequantises(node);
  if (node.type == "Pow") return graph.edges[node.inputs[0]].onnx_type != type.onnx_type;
  return node.is_any_of(kSignless) || node.is_any_of(kOrdering) || node.is_any_of(kDividing);
}

void lower_coded_types(Graph& graph) {
  const std::vector<Node> given = std::exchange(graph.nodes, {});
  for (EdgeId& id : graph.inputs) {
    if (auto node = repacking(graph, id, kUnpack)) graph.nodes.push_back(*node);
  }
  for (const Node& node : given) {
    Lowering lowering(node, graph);
    lowering.lower();
    std::ranges::move(lowering.nodes, std::back_inserter(graph.nodes));
  }
  for (EdgeId& id : graph.outputs) {
    if (auto node = repacking(graph, id, kPack)) graph.nodes.push_back(*node);
  }
  for (Edge& edge : graph.edges) {
    const CodedType* const type = find_coded_type(edge.onnx_type);
    if (type != nullptr) edge.onnx_type = onnx_type_of_codes(*type);
  }
}

}  // namespace oldflame::onnx
