// Our own copy of a graph, which outlasts ONNX Runtime's and can be rewritten.
#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/elementwise/activation.hpp"
#include "onnxruntime/value.hpp"

struct OrtGraph;

namespace oldflame::onnx {

// A single number or string is a list of one.
struct Attribute {
  Ints ints;
  std::vector<double> floats;
  std::vector<std::string> strings;
  Value tensor;
};

// An index into Graph::edges.
using EdgeId = int;
inline constexpr EdgeId kAbsent = -1;

struct Node {
  std::string type;  // with the domain, unless that is ONNX's own: "com.microsoft.Attention"
  std::string name;
  int version = 0;  // the opset in which the operator last changed
  std::vector<EdgeId> inputs, outputs;
  std::map<std::string, Attribute, std::less<>> attributes;
  std::vector<EdgeId> captured;    // what its subgraphs read
  std::string provider;            // that has already been given the node, if any
  kernels::Activation activation;  // that has been fused into it

  EdgeId input(size_t index) const { return index < inputs.size() ? inputs[index] : kAbsent; }
  EdgeId output(size_t index) const { return index < outputs.size() ? outputs[index] : kAbsent; }

  bool is_any_of(std::span<const std::string_view> types) const;

  bool has(std::string_view attribute) const { return attributes.contains(attribute); }
  const Attribute& attribute(std::string_view attribute) const;  // empty if there is none
  int64_t integer(std::string_view attribute, int64_t otherwise = 0) const;
  double real(std::string_view attribute, double otherwise = 0) const;
  std::string text(std::string_view attribute, std::string_view otherwise = "") const;
  Ints integers(std::string_view attribute, const Ints& otherwise = {}) const;
  // What an attribute's text stands for; the first choice if the node has none.
  template <typename Meaning>
  Meaning choice(std::string_view attribute,
                 std::initializer_list<std::pair<std::string_view, Meaning>> choices) const {
    const std::string given = text(attribute, choices.begin()->first);
    for (const auto& [word, meaning] : choices) {
      if (word == given) return meaning;
    }
    throw std::invalid_argument(
        fmt::format("Oldflame does not know the {} '{}'", attribute, given));
  }
};

// Puts the node's name on what `work` finds wrong with its arguments.
template <typename Work>
void naming(const Node& node, Work work) {
  try {
    work();
  } catch (const std::invalid_argument& error) {
    throw std::invalid_argument(
        fmt::format("{} node '{}': {}", node.type, node.name, error.what()));
  }
}

struct Edge {
  std::string name;
  int onnx_type = 0;          // 0 if it is not a tensor
  std::optional<Ints> shape;  // with -1 for the extents that are not known yet
  Value constant;
  int per_byte = 1;  // more in a partition's inputs and outputs of 4 or 2 bits

  std::optional<DType> type() const { return constant ? constant.type : type_of(onnx_type); }
  // Of such a tensor of ONNX Runtime's.
  size_t bytes(const Ints& extents) const;
};

struct Graph {
  std::vector<Node> nodes;  // each after those that it reads
  std::vector<Edge> edges;
  std::map<std::string, EdgeId, std::less<>> ids;
  std::vector<EdgeId> inputs, outputs;
  int target = 0;                // of the kernels that will run it, such as 61 for sm_61
  std::optional<uint64_t> seed;  // for the random nodes that have none of their own

  EdgeId add_constant(Value value);
};

// The version of the nodes that we make ourselves.
inline constexpr int kFusedVersion = 1000;

// The nodes that replace one.
class Steps {
 public:
  Steps(const Node& original, Graph& graph) : original_(original), graph_(graph) {}

  // With the type of the original's first output.
  EdgeId add_edge();
  EdgeId add_edge(int onnx_type);
  // Without an `output`, it adds one.
  EdgeId add(std::string type, std::vector<EdgeId> inputs, EdgeId output = kAbsent);

  std::vector<Node> nodes;

 private:
  const Node& original_;
  Graph& graph_;
};

// Elements of less than a byte are widened to one; the others stay where they are. Absent for a
// type that is neither plain nor coded.
Value borrow_constant(int onnx_type, const Ints& shape, const void* data);

// Constants borrow ONNX Runtime's memory. `inputs` and `outputs` are left empty.
Graph read_graph(const OrtGraph* source);

}  // namespace oldflame::onnx
