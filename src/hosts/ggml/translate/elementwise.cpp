// Rules for elementwise functions, gated activations, and tensors made from nothing.
#include <algorithm>

#include "ggml/host.hpp"
#include "ggml/translate/rules.hpp"

namespace oldflame::ggml {
namespace {

using ops::Binary;
using ops::Unary;

struct NamedFunction {
  std::string_view name;
  Unary function;
};

constexpr auto kUnaryFunctions = std::to_array<NamedFunction>({
    {"SILU", Unary::kSilu},
    {"GELU", Unary::kGelu},
    {"GELU_ERF", Unary::kGeluErf},
    {"GELU_QUICK", Unary::kGeluQuick},
    {"RELU", Unary::kRelu},
    {"SIGMOID", Unary::kSigmoid},
    {"TANH", Unary::kTanh},
    {"EXP", Unary::kExp},
    {"NEG", Unary::kNeg},
    {"ABS", Unary::kAbs},
    {"SOFTPLUS", Unary::kSoftplus},
});

constexpr auto kGateFunctions = std::to_array<NamedFunction>({
    {"SWIGLU", Unary::kSilu},
    {"GEGLU", Unary::kGelu},
    {"GEGLU_ERF", Unary::kGeluErf},
    {"GEGLU_QUICK", Unary::kGeluQuick},
    {"REGLU", Unary::kRelu},
    {"SWIGLU_OAI", Unary::kCappedSwish},
});

Unary function_of(const Tensor& node, std::span<const NamedFunction> known) {
  const std::string_view name = host().describe(&node);
  const auto found = std::ranges::find(known, name, &NamedFunction::name);
  if (found == known.end()) throw Declined("Oldflame has no kernel for this function");
  return found->function;
}

template <Binary kBinary>
Step binary(const Tensor& node) {
  return ops::Map{
      .out = operand(node), .a = source(node, 0), .b = source(node, 1), .binary = kBinary};
}

template <Unary kUnary>
Step fixed_function(const Tensor& node) {
  return ops::Map{.out = operand(node),
                  .a = source(node, 0),
                  .unary = kUnary,
                  .alpha = node.float_parameter(0),
                  .beta = node.float_parameter(1)};
}

// Hosts scale by 0 to clear memory that was never written, and may hold NaN.
Step scale(const Tensor& node) {
  if (node.float_parameter(0) == 0) return ops::Arange{operand(node), node.float_parameter(1)};
  return fixed_function<Unary::kAffine>(node);
}

Step named_function(const Tensor& node) {
  return ops::Map{
      .out = operand(node), .a = source(node, 0), .unary = function_of(node, kUnaryFunctions)};
}

// With one source, gate and value are the halves of its rows.
Step gated(const Tensor& node) {
  ops::Map map{.out = operand(node),
               .a = source(node, 0),
               .b = optional_source(node, 1),
               .unary = function_of(node, kGateFunctions),
               .binary = Binary::kMul,
               .alpha = node.float_parameter(2),
               .beta = node.float_parameter(3)};
  if (map.unary == Unary::kCappedSwish) {
    map.binary = Binary::kMulCapped;
  } else if (node.parameters[2] != 0 || node.parameters[3] != 0) {
    decline_parameter(node, node.parameters[2] != 0 ? 2 : 3);
  }
  if (!map.b) {
    const int64_t half = node.extent[0];
    const bool gate_is_second = node.parameters[1] != 0;
    map.b = map.a.slice(0, gate_is_second ? 0 : half, half);
    map.a = map.a.slice(0, gate_is_second ? half : 0, half);
  }
  return map;
}

Step fill(const Tensor& node) { return ops::Arange{operand(node), node.float_parameter(0)}; }

// The parameters are the start, the stop and the step.
Step arange(const Tensor& node) {
  return ops::Arange{operand(node), node.float_parameter(0), node.float_parameter(2)};
}

// The kinds are upper with and without the diagonal, then lower with and without it.
Step triangle(const Tensor& node) {
  ops::TrilTriu band = {.out = operand(node), .in = source(node, 0)};
  const int kind = choice(node, 0, 4);
  if (kind < 2) {
    band.lowest = kind;
  } else {
    band.highest = 2 - kind;
  }
  return band;
}

Step diagonal(const Tensor& node) {
  return ops::TrilTriu{.out = operand(node), .in = source(node, 0), .lowest = 0, .highest = 0};
}

constexpr auto kElementwiseRules = std::to_array<Rule>({
    {"ADD", binary<Binary::kAdd>, 2},
    {"SUB", binary<Binary::kSub>, 2},
    {"MUL", binary<Binary::kMul>, 2},
    {"DIV", binary<Binary::kDiv>, 2},
    {"SQR", fixed_function<Unary::kSquare>, 1},
    {"SQRT", fixed_function<Unary::kSqrt>, 1},
    {"SCALE", scale, 1, words({0, 1})},
    {"CLAMP", fixed_function<Unary::kClamp>, 1, words({0, 1})},
    {"LOG", fixed_function<Unary::kLog>, 1},
    {"SIN", fixed_function<Unary::kSin>, 1},
    {"COS", fixed_function<Unary::kCos>, 1},
    {"UNARY", named_function, 1, words({0})},
    {"GLU", gated, 2, first_words(4)},
    {"FILL", fill, 1, words({0})},
    {"ARANGE", arange, 0, first_words(3)},
    {"TRI", triangle, 1, words({0})},
    {"DIAG", diagonal, 1},
});

}  // namespace

std::span<const Rule> elementwise_rules() { return kElementwiseRules; }

}  // namespace oldflame::ggml
