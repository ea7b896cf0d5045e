// The element types that kernels see only as the codes of another: floats of 8 and 4 bits, integers
// of 4 and 2 bits, and uint64. Between nodes each element has at least a byte to itself.
#pragma once

#include "onnxruntime/graph.hpp"
#include "ops/copy/float8.hpp"

namespace oldflame::onnx {

struct CodedType {
  enum Kind {
    kFloat8,
    kFloat4,
    kSmallInteger,  // its code is its value
    kUint64,
  };

  int onnx_type;
  std::string_view name;
  Kind kind;
  DType codes;
  int bits;  // in ONNX Runtime's tensors
  ops::Float8 format = {};
  double largest = 0;  // of an 8-bit float

  bool is_real() const { return kind == kFloat8 || kind == kFloat4; }
  // By MemcpyToHost and MemcpyFromHost.
  bool can_be_copied() const { return bits >= 8 && format != ops::Float8::kE8M0; }
};

// Null for any other type.
const CodedType* find_coded_type(int64_t onnx_type);

// Whether lower_coded_types() can give the node such an edge.
bool takes_coded_type(const Node& node, const Graph& graph, const CodedType& type);

// Leaves a graph of plain types, whose inputs and outputs alone may be packed.
void lower_coded_types(Graph& graph);

// The operators that it adds. A cast has the ONNX types "from" and "to", and the attributes of
// Cast.
inline constexpr const char* kCodedCast = "oldflame.CodedCast";
// With the attribute "bits".
inline constexpr const char* kUnpack = "oldflame.Unpack";
inline constexpr const char* kPack = "oldflame.Pack";
// Then Div, Mod or BitShift.
inline constexpr std::string_view kUnsignedPrefix = "oldflame.Unsigned";

}  // namespace oldflame::onnx
