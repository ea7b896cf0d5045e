// The addends and the activation that follow a GEMM or a convolution.
#include <algorithm>

#include "onnxruntime/fusion/fuser.hpp"

namespace oldflame::onnx {
namespace {

using kernels::Activation;
using kernels::Function;

std::optional<Activation> activation_named(std::string_view type, double alpha, double beta) {
  const auto with = [&](Function function) {
    return Activation{function, static_cast<float>(alpha), static_cast<float>(beta)};
  };
  if (type == "Relu") return Activation::relu();
  if (type == "Clip") {
    alpha = std::min(alpha, beta);  // with its bounds crossed, Clip gives the upper one
    return with(Function::kClamp);
  }
  if (type == "LeakyRelu") return with(Function::kLeakyRelu);
  if (type == "Sigmoid") return with(Function::kSigmoid);
  if (type == "Tanh") return with(Function::kTanh);
  if (type == "HardSigmoid") return with(Function::kHardSigmoid);
  if (type == "HardSwish") return with(Function::kHardSwish);
  if (type == "Gelu") return with(Function::kGelu);
  if ((type == "Swish" || type == "com.microsoft.QuickGelu") && alpha == 1)
    return with(Function::kSilu);
  return {};
}

std::optional<Activation> fused_activation(const Node& node) {
  std::vector<double> numbers = node.attribute("activation_params").floats;
  if (numbers.empty()) numbers = {node.real("activation_alpha"), node.real("activation_beta")};
  numbers.resize(2);
  return node.has("activation") ? activation_named(node.text("activation"), numbers[0], numbers[1])
                                : Activation();
}

}  // namespace

std::optional<Activation> Fuser::activation_of(const Node& node) const {
  if (node.type == "Clip" && node.version >= 11) {
    const auto bound = [&](size_t input, double open) {
      return node.input(input) == kAbsent ? open : number(node.input(input));
    };
    if (!bound(1, -HUGE_VAL) || !bound(2, HUGE_VAL)) return {};
    return activation_named(node.type, *bound(1, -HUGE_VAL), *bound(2, HUGE_VAL));
  }
  if (node.type == "Clip") {
    return activation_named(node.type, node.real("min", -HUGE_VAL), node.real("max", HUGE_VAL));
  }
  if (node.type == "Gelu" && node.text("approximate") == "tanh")
    return Activation{Function::kGeluTanh};
  return activation_named(node.type, node.real("alpha", 1), node.real("beta"));
}

// Two addends, then an activation.
bool Fuser::epilogue(Node& node) {
  for (const int side : {0, 1}) {
    const EdgeId edge = node.input(side);
    if (edge == kAbsent || readers_[edge] != 1 || writers_[edge] == nullptr) continue;
    Node fused = *writers_[edge];
    const bool has_plain_bias =
        fused.type == "MatMul" || fused.type == kQGemm || fused.type == kNBitsMatMul;
    const bool of_bytes = fused.type == kIntegerToFloat || fused.type == kQdqConv;
    if (!has_plain_bias && !of_bytes && fused.type != "Gemm" && !fused.type.starts_with("Conv"))
      continue;
    const size_t residual = of_bytes ? kIntegerResidualInput : kResidualInput;
    if (!is_float(edge) || !fused.activation.is_identity()) continue;
    fused.inputs.resize(kIntegerResidualInput + 1, kAbsent);
    if (node.type == "Add") {
      const size_t slot =
          has_plain_bias && fused.inputs[kBiasInput] == kAbsent ? kBiasInput : residual;
      if (fused.inputs[slot] != kAbsent) continue;
      fused.inputs[slot] = node.input(1 - side);
    } else if (node.type == "Reshape" && fused.type == "Gemm" && node.integer("allowzero") == 0) {
      if (fused.inputs[kResidualInput] != kAbsent || fused.inputs[kReshapeInput] != kAbsent)
        continue;
      fused.inputs[kReshapeInput] = node.input(1);
    } else if (const std::optional<Activation> activation =
                   side == 0 ? activation_of(node) : std::nullopt) {
      fused.activation = *activation;
    } else {
      continue;
    }
    fused.outputs = node.outputs;
    node = std::move(fused);
    return true;
  }
  return false;
}

ops::Refusal refuse_unknown_activation(const Node& node, const Graph& /*graph*/) {
  if (fused_activation(node)) return {};
  return fmt::format("Oldflame cannot fuse its {}", node.text("activation"));
}

std::vector<Node> without_fused_activation(const Node& node, Graph& /*graph*/) {
  Node plain = node;
  plain.type = node.type.ends_with("Conv") ? "Conv" : "Gemm";
  plain.activation = *fused_activation(node);
  return {plain};
}

}  // namespace oldflame::onnx
