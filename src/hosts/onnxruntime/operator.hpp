// The table of operators. Each file under operators/ gives some of its rows.
#pragma once

#include <span>
#include <string_view>

#include "onnxruntime/pass.hpp"
#include "ops/core/operation.hpp"

namespace oldflame::onnx {

// The element types that an operator takes as its first input.
enum class Takes {
  kAll,
  kReals,   // float, float16, bfloat16 and double
  kFloats,  // the first three
};

struct Operator {
  std::string_view type;
  void (*run)(Call& call) = nullptr;
  Takes takes = Takes::kAll;
  // The oldest definition that `run` follows.
  int since = 1;
  // Why not this node, from its attributes and from what is known before any run.
  ops::Refusal (*refuse)(const Node& node, const Graph& graph) = nullptr;
  // Gives the nodes that run in its place, which are not rewritten again. Constants are still on
  // the host.
  std::vector<Node> (*rewrite)(const Node& node, Graph& graph) = nullptr;
  // Its results are new in each run, even if its inputs are constants.
  bool draws = false;
};
using Operators = std::span<const Operator>;

// Null if there is none.
const Operator* find_operator(std::string_view type);
ops::Refusal refusal(const Node& node, const Graph& graph);
std::string refuse_type(const Edge& edge);

// ONNX Runtime's own operators grow without a change of version. This refuses an input or output
// that is not listed, and any integer attribute that is neither listed nor off (0 or -1).
ops::Refusal refuse_others(const Node& node, std::initializer_list<size_t> inputs, size_t outputs,
                           std::initializer_list<std::string_view> integers);

Operators view_operators();
Operators layout_operators();
Operators elementwise_operators();
Operators reduction_operators();
Operators indexing_operators();
Operators gemm_operators();
Operators einsum_operators();
Operators conv_operators();
Operators pool_operators();
Operators resize_operators();
Operators vision_operators();
Operators norm_operators();
Operators attention_operators();
Operators contrib_attention_operators();
Operators recurrent_operators();
Operators quantised_operators();
Operators matmul_nbits_operators();
Operators qlinear_operators();
Operators coded_operators();
Operators random_operators();
Operators signal_operators();
Operators unique_operators();
Operators deform_conv_operators();

}  // namespace oldflame::onnx
