#include "onnxruntime/graph.hpp"

#include <algorithm>

#include "onnxruntime/coded_types.hpp"
#include "onnxruntime/ort.hpp"

namespace oldflame::onnx {
namespace {

Value widen_to_bytes(const void* data, const Ints& shape, const CodedType& type) {
  const auto* const packed = static_cast<const uint8_t*>(data);
  const int per_byte = 8 / type.bits, mask = (1 << type.bits) - 1;
  const int sign = type.codes == DType::kI8 ? 1 << (type.bits - 1) : 0;
  std::vector<std::byte> bytes(product(shape));
  for (size_t i = 0; i < bytes.size(); ++i) {
    const int code = packed[i / per_byte] >> i % per_byte * type.bits & mask;
    bytes[i] = static_cast<std::byte>((code ^ sign) - sign);
  }
  Value value = literal_bytes(type.codes, shape, std::move(bytes));
  value.storage->origin = Origin::kConstant;
  return value;
}

Value borrow(Ort::ConstValue tensor) {
  const auto info = tensor.GetTensorTypeAndShapeInfo();
  return borrow_constant(info.GetElementType(), info.GetShape(), tensor.GetTensorRawData());
}

Attribute read_attribute(Ort::ConstOpAttr source) {
  const auto check = [](Ort::Status status) { Ort::ThrowOnError(status.release()); };
  Attribute attribute;
  std::vector<float> floats;
  switch (source.GetType()) {
    case ORT_OP_ATTR_INT: check(source.GetValue(attribute.ints.emplace_back())); break;
    case ORT_OP_ATTR_INTS: check(source.GetValueArray(attribute.ints)); break;
    case ORT_OP_ATTR_FLOAT: check(source.GetValue(floats.emplace_back())); break;
    case ORT_OP_ATTR_FLOATS: check(source.GetValueArray(floats)); break;
    case ORT_OP_ATTR_STRING: check(source.GetValue(attribute.strings.emplace_back())); break;
    case ORT_OP_ATTR_STRINGS: check(source.GetValueArray(attribute.strings)); break;
    case ORT_OP_ATTR_TENSOR: {
      Ort::Value tensor;
      // It refuses tensors of strings, which no operator of ours takes.
      if (!source.GetTensorAttributeAsOrtValue(tensor).IsOK()) break;
      if (const Value lent = borrow(tensor.GetConst())) {
        const std::byte* const first = lent.storage->host;
        attribute.tensor = literal_bytes(lent.type, lent.shape, {first, first + lent.bytes()});
        attribute.tensor.storage->origin = Origin::kConstant;
      }
      break;
    }
    default: break;
  }
  attribute.floats.assign(floats.begin(), floats.end());
  return attribute;
}

Edge read_edge(Ort::ConstValueInfo source) {
  Edge edge = {source.GetName()};
  const OrtTypeInfo* raw = nullptr;
  const bool typed = Ort::Status(Ort::GetApi().GetValueInfoTypeInfo(source, &raw)).IsOK();
  const Ort::ConstTypeInfo type(raw);
  if (!typed || raw == nullptr || type.GetONNXType() != ONNX_TYPE_TENSOR) return edge;
  const auto tensor = type.GetTensorTypeAndShapeInfo();
  edge.onnx_type = tensor.GetElementType();
  // In 1.23, a scalar looks like a tensor of unknown rank.
  const bool has_shape = release.has_interface_24
                             ? tensor.HasShape()
                             : tensor.GetDimensionsCount() > 0 || source.IsConstantInitializer();
  if (has_shape) edge.shape = tensor.GetShape();
  if (source.IsConstantInitializer()) {
    Ort::ConstValue initializer{nullptr};
    Ort::ThrowOnError(source.GetInitializer(initializer).release());
    if (initializer != nullptr) edge.constant = borrow(initializer);
  }
  return edge;
}

std::vector<EdgeId> read_edges(Graph& graph, const std::vector<Ort::ConstValueInfo>& sources) {
  std::vector<EdgeId> ids;
  for (const Ort::ConstValueInfo& source : sources) {
    if (source == nullptr || source.GetName().empty()) {
      ids.push_back(kAbsent);
      continue;
    }
    const auto [entry, is_new] = graph.ids.emplace(source.GetName(), graph.edges.size());
    if (is_new) graph.edges.push_back(read_edge(source));
    ids.push_back(entry->second);
  }
  return ids;
}

}  // namespace

Value borrow_constant(int onnx_type, const Ints& shape, const void* data) {
  const CodedType* const coded = find_coded_type(onnx_type);
  if (coded != nullptr && coded->bits < 8) return widen_to_bytes(data, shape, *coded);
  const std::optional<DType> type = coded != nullptr ? coded->codes : type_of(onnx_type);
  if (!type) return {};
  Value value = literal_bytes(*type, shape, {});
  value.storage->origin = Origin::kConstant;
  value.storage->bytes = value.bytes();
  if (value.bytes() > 0) value.storage->host = static_cast<const std::byte*>(data);
  return value;
}

bool Node::is_any_of(std::span<const std::string_view> types) const {
  return std::ranges::count(types, type) > 0;
}

const Attribute& Node::attribute(std::string_view attribute) const {
  static const Attribute none;
  const auto found = attributes.find(attribute);
  return found == attributes.end() ? none : found->second;
}

int64_t Node::integer(std::string_view key, int64_t otherwise) const {
  return attribute(key).ints.empty() ? otherwise : attribute(key).ints[0];
}

double Node::real(std::string_view key, double otherwise) const {
  return attribute(key).floats.empty() ? otherwise : attribute(key).floats[0];
}

std::string Node::text(std::string_view key, std::string_view otherwise) const {
  return attribute(key).strings.empty() ? std::string(otherwise) : attribute(key).strings[0];
}

Ints Node::integers(std::string_view key, const Ints& otherwise) const {
  return attribute(key).ints.empty() ? otherwise : attribute(key).ints;
}

size_t Edge::bytes(const Ints& extents) const {
  return (product(extents) * size_of(type().value()) + per_byte - 1) / per_byte;
}

EdgeId Graph::add_constant(Value value) {
  value.storage->origin = Origin::kConstant;
  edges.push_back({.shape = value.shape, .constant = std::move(value)});
  return static_cast<EdgeId>(edges.size() - 1);
}

EdgeId Steps::add_edge() { return add_edge(graph_.edges[original_.outputs[0]].onnx_type); }

EdgeId Steps::add_edge(int onnx_type) {
  graph_.edges.push_back({.onnx_type = onnx_type});
  return static_cast<EdgeId>(graph_.edges.size() - 1);
}

EdgeId Steps::add(std::string type, std::vector<EdgeId> inputs, EdgeId output) {
  if (output == kAbsent) output = add_edge();
  nodes.push_back({std::move(type), original_.name, kFusedVersion, std::move(inputs), {output}});
  return output;
}

Graph read_graph(const OrtGraph* source) {
  Graph graph;
  for (const Ort::ConstNode& from : Ort::ConstGraph(source).GetNodes()) {
    const std::string domain = from.GetDomain();
    Node node = {
        (domain.empty() || domain == "ai.onnx" ? "" : domain + ".") + from.GetOperatorType(),
        from.GetName(), from.GetSinceVersion()};
    node.inputs = read_edges(graph, from.GetInputs());
    node.outputs = read_edges(graph, from.GetOutputs());
    node.captured = read_edges(graph, from.GetImplicitInputs());
    const char* provider = nullptr;
    Ort::ThrowOnError(Ort::GetApi().Node_GetEpName(from, &provider));
    node.provider = provider != nullptr ? provider : "";
    for (const Ort::ConstOpAttr& attribute : from.GetAttributes()) {
      node.attributes[attribute.GetName()] = read_attribute(attribute);
    }
    // In 1.23, the window does not count a token's own position.
    if (!release.has_interface_24 && node.type == "com.microsoft.GroupQueryAttention" &&
        node.integer("local_window_size", -1) >= 0) {
      ++node.attributes["local_window_size"].ints[0];
    }
    graph.nodes.push_back(std::move(node));
  }
  return graph;
}

}  // namespace oldflame::onnx
