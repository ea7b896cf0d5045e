#include "ggml/translate.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "ggml/host.hpp"

namespace oldflame::ggml {
namespace {

using ops::Binary;
using ops::Unary;

ops::Tensor source(const Tensor& node, int index) { return operand(*node.sources[index]); }

std::optional<ops::Tensor> optional_source(const Tensor& node, int index) {
  if (node.sources[index] == nullptr) return std::nullopt;
  return source(node, index);
}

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
});

constexpr auto kGateFunctions = std::to_array<NamedFunction>({
    {"SWIGLU", Unary::kSilu},
    {"GEGLU", Unary::kGelu},
    {"GEGLU_ERF", Unary::kGeluErf},
    {"GEGLU_QUICK", Unary::kGeluQuick},
    {"REGLU", Unary::kRelu},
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
               .binary = Binary::kMul};
  if (!map.b) {
    const int64_t half = node.extent[0];
    const bool gate_is_second = node.parameters[1] != 0;
    map.b = map.a.slice(0, gate_is_second ? 0 : half, half);
    map.a = map.a.slice(0, gate_is_second ? half : 0, half);
  }
  return map;
}

// The node of a CPY is itself a view of the destination, as is that of a SET_ROWS.
Step copy(const Tensor& node) { return ops::Copy{.out = operand(node), .in = source(node, 0)}; }

Step concatenate(const Tensor& node) {
  const int axis = node.parameters[0];
  const ops::Tensor out = operand(node);
  const ops::Tensor first = source(node, 0);
  const ops::Tensor second = source(node, 1);
  return Concatenation{{out.slice(axis, 0, first.extent[axis]), first},
                       {out.slice(axis, first.extent[axis], second.extent[axis]), second}};
}

// The parameters ask for FP32 sums, which ours always are, and hint at a shortcut.
Step multiply(const Tensor& node) {
  return ops::MatMul{.out = operand(node), .weights = source(node, 0), .in = source(node, 1)};
}

Step multiply_experts(const Tensor& node) {
  return ops::ExpertMatMul{.out = operand(node),
                           .weights = source(node, 0),
                           .in = source(node, 1),
                           .choices = source(node, 2)};
}

template <bool kCentre>
Step normalise(const Tensor& node) {
  return ops::Norm{.out = operand(node),
                   .in = source(node, 0),
                   .epsilon = node.float_parameter(0),
                   .centre = kCentre};
}

Step rotate(const Tensor& node) {
  constexpr int kNeighbours = 0;
  constexpr int kHalves = 2;
  const int mode = node.parameters[2];
  if (mode != kNeighbours && mode != kHalves) {
    throw Declined(fmt::format("Oldflame has no kernel for rotation mode {}", mode));
  }
  // llama.cpp asks about such a node to find a place for a model's frequency factors.
  if (node.parameters[1] == 0) return copy(node);
  return ops::Rope{.out = operand(node),
                   .in = source(node, 0),
                   .positions = source(node, 1),
                   .frequency_factors = optional_source(node, 2),
                   .rotated = node.parameters[1],
                   .split_halves = mode == kHalves,
                   .base = node.float_parameter(5),
                   .frequency_scale = node.float_parameter(6),
                   .attention_factor = node.float_parameter(8),
                   .extrapolation = node.float_parameter(7),
                   .beta_fast = node.float_parameter(9),
                   .beta_slow = node.float_parameter(10),
                   .original_context = node.parameters[4]};
}

ops::ScoreBias score_bias(const Tensor& node, int mask_source) {
  return {.scale = node.float_parameter(0),
          .mask = optional_source(node, mask_source),
          .max_bias = node.float_parameter(1),
          .sinks = optional_source(node, mask_source + 1)};
}

Step softmax(const Tensor& node) {
  return ops::Softmax{.out = operand(node), .in = source(node, 0), .bias = score_bias(node, 1)};
}

// ggml's result has heads before queries.
Step attend(const Tensor& node) {
  return ops::Attention{.out = operand(node).transposed(1, 2),
                        .q = source(node, 0),
                        .k = source(node, 1),
                        .v = source(node, 2),
                        .bias = score_bias(node, 3),
                        .soft_cap = node.float_parameter(2)};
}

Step gather(const Tensor& node) {
  return ops::GatherRows{
      .out = operand(node), .table = source(node, 0), .indices = source(node, 1)};
}

Step scatter(const Tensor& node) {
  return ops::ScatterRows{
      .table = operand(node), .in = source(node, 0), .indices = source(node, 1)};
}

constexpr uint32_t words(std::initializer_list<int> indices) {
  uint32_t set = 0;
  for (const int index : indices) set |= 1U << index;
  return set;
}

// Later ggml versions give operators more sources and parameters, for which null and 0 mean the
// old behaviour. So a node is ours only if it uses none beyond those that its rule knows.
struct Rule {
  std::string_view name;
  Step (*translate)(const Tensor&) = nullptr;  // null for what needs no work
  size_t sources = 0;
  uint32_t parameters = 0;
};

constexpr auto kRules = std::to_array<Rule>({
    {"NONE"},
    {"VIEW"},
    {"RESHAPE"},
    {"PERMUTE"},
    {"TRANSPOSE"},
    {"ADD", binary<Binary::kAdd>, 2},
    {"SUB", binary<Binary::kSub>, 2},
    {"MUL", binary<Binary::kMul>, 2},
    {"DIV", binary<Binary::kDiv>, 2},
    {"REPEAT", fixed_function<Unary::kIdentity>, 1},
    {"SQR", fixed_function<Unary::kSquare>, 1},
    {"SQRT", fixed_function<Unary::kSqrt>, 1},
    {"SCALE", fixed_function<Unary::kAffine>, 1, words({0, 1})},
    {"CLAMP", fixed_function<Unary::kClamp>, 1, words({0, 1})},
    {"UNARY", named_function, 1, words({0})},
    {"GLU", gated, 2, words({0, 1})},
    {"CPY", copy, 2},
    {"CONT", copy, 1},
    {"DUP", copy, 1},
    {"CONCAT", concatenate, 2, words({0})},
    {"MUL_MAT", multiply, 2, words({0, 1})},
    {"MUL_MAT_ID", multiply_experts, 3, words({0, 1})},
    {"NORM", normalise<true>, 1, words({0})},
    {"RMS_NORM", normalise<false>, 1, words({0})},
    {"ROPE", rotate, 3, words({1, 2, 4, 5, 6, 7, 8, 9, 10})},
    {"SOFT_MAX", softmax, 3, words({0, 1})},
    {"FLASH_ATTN_EXT", attend, 5, words({0, 1, 2, 3})},
    {"GET_ROWS", gather, 2},
    {"SET_ROWS", scatter, 3},
});

// Null if there is none.
const Rule* rule_for(const Tensor& node) {
  static const std::vector<const Rule*>& by_number = *[] {
    auto* rules = new std::vector<const Rule*>;
    for (const std::string_view name : host().op_names) {
      const auto* found = std::ranges::find(kRules, name, &Rule::name);
      rules->push_back(found != kRules.end() ? found : nullptr);
    }
    return rules;
  }();
  return static_cast<size_t>(node.op) < by_number.size() ? by_number[node.op] : nullptr;
}

void check_nothing_is_unknown(const Tensor& node, const Rule& rule) {
  for (size_t i = 0; i < node.parameters.size(); ++i) {
    if (node.parameters[i] != 0 && (rule.parameters >> i & 1) == 0) {
      throw Declined(fmt::format("its parameter {} is {}, and Oldflame does not know its meaning",
                                 i, node.parameters[i]));
    }
  }
  for (size_t i = rule.sources; i < node.sources.size(); ++i) {
    if (node.sources[i] != nullptr) {
      throw Declined(fmt::format("it has a source {}, and Oldflame does not know its meaning", i));
    }
  }
}

}  // namespace

ops::Refusal refusal(const Concatenation& op) {
  const ops::Refusal first = refusal(op.first);
  return first ? first : refusal(op.second);
}

void append(std::vector<ops::Step>& steps, const Step& step) {
  std::visit(
      [&]<typename Op>(const Op& op) {
        if constexpr (std::is_same_v<Op, Concatenation>) {
          steps.insert(steps.end(), {op.first, op.second});
        } else {
          steps.emplace_back(op);
        }
      },
      step);
}

std::string_view op_name(const Tensor& node) {
  const auto& names = host().op_names;
  return static_cast<size_t>(node.op) < names.size() ? names[node.op] : std::string_view();
}

bool is_view(const Tensor& node) {
  const Rule* const rule = rule_for(node);
  return rule != nullptr && rule->translate == nullptr;
}

bool is_free(const Tensor& node) { return node.empty() || is_view(node); }

Step translate(const Tensor& node) {
  const Rule* const rule = rule_for(node);
  if (rule == nullptr) throw Declined("Oldflame has no kernel for this operator");
  Step step = rule->translate(node);
  check_nothing_is_unknown(node, *rule);
  return step;
}

ops::Refusal refusal_of(const Step& step) {
  return std::visit([](const auto& op) { return refusal(op); }, step);
}

}  // namespace oldflame::ggml
