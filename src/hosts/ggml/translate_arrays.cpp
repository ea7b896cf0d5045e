// Rules for what any array library has: elementwise functions, copies, lookups, sums and sorting.
#include <algorithm>

#include "ggml/host.hpp"
#include "ggml/translate_rules.hpp"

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

// The node of a CPY is itself a view of the destination, as is that of a SET_ROWS.
Step copy(const Tensor& node) { return ops::Copy{.out = operand(node), .in = source(node, 0)}; }

// After each axis of the source comes one that counts its repeats, and stands still.
Step repeat(const Tensor& node) {
  const ops::Tensor once = source(node, 0);
  ops::Tensor in = once;
  for (size_t axis = 0; axis < node.extent.size(); ++axis) {
    in.extent[2 * axis] = once.extent[axis];
    in.stride[2 * axis] = once.stride[axis];
    in.extent[2 * axis + 1] = node.extent[axis] / std::max<int64_t>(once.extent[axis], 1);
    in.stride[2 * axis + 1] = 0;
  }
  return ops::Copy{.out = operand(node), .in = in};
}

Step concatenate(const Tensor& node) {
  const int axis = choice(node, 0, 4);
  const ops::Tensor out = operand(node);
  const ops::Tensor first = source(node, 0);
  const ops::Tensor second = source(node, 1);
  return Steps{{ops::Copy{out.slice(axis, 0, first.extent[axis]), first},
                ops::Copy{out.slice(axis, first.extent[axis], second.extent[axis]), second}}};
}

// The first source, with the second written over or added to a view of it.
template <bool kAdd>
Step update_part(const Tensor& node) {
  const ops::Tensor out = operand(node);
  const ops::Tensor in = source(node, 1);
  ops::Tensor part = {out.data + node.parameters[3], out.type, in.extent, out.stride};
  int64_t end = node.parameters[3] + part.row_bytes();
  for (int axis = 1; axis < 4; ++axis) {
    part.stride[axis] = node.parameters[axis - 1];
    end += (part.extent[axis] - 1) * part.stride[axis];
  }
  if (std::ranges::min(std::span(node.parameters).first(4)) < 0 ||
      end > static_cast<int64_t>(host().span_bytes(&node))) {
    throw Declined("the part that it writes lies outside the tensor");
  }
  Steps steps;
  if (choice(node, 4, 2) == 0) steps.parts.emplace_back(ops::Copy{out, source(node, 0)});
  if constexpr (kAdd) {
    steps.parts.emplace_back(ops::Map{.out = part, .a = part, .b = in, .binary = Binary::kAdd});
  } else {
    steps.parts.emplace_back(ops::Copy{part, in});
  }
  return steps;
}

Step gather(const Tensor& node) {
  return ops::GatherRows{
      .out = operand(node), .table = source(node, 0), .indices = source(node, 1)};
}

Step scatter(const Tensor& node) {
  return ops::ScatterRows{
      .table = operand(node), .in = source(node, 0), .indices = source(node, 1)};
}

Step add_rows(const Tensor& node) {
  return ops::AddExpertBias{.out = operand(node),
                            .in = source(node, 0),
                            .table = source(node, 1),
                            .indices = source(node, 2)};
}

Step fill(const Tensor& node) { return ops::Arange{operand(node), node.float_parameter(0)}; }

// The parameters are the start, the stop and the step.
Step count_up(const Tensor& node) {
  return ops::Arange{operand(node), node.float_parameter(0), node.float_parameter(2)};
}

Step pad(const Tensor& node) {
  const auto& p = node.parameters;
  return ops::Pad{.out = operand(node),
                  .in = source(node, 0),
                  .before = {p[0], p[2], p[4], p[6]},
                  .border = choice(node, 8, 2) == 1 ? ops::Border::kWrap : ops::Border::kConstant};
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

template <bool kMean>
Step sum(const Tensor& node) {
  return ops::Reduce{kMean ? ops::Reduction::kMean : ops::Reduction::kSum, operand(node),
                     source(node, 0)};
}

Step running_sum(const Tensor& node) {
  return ops::Scan{ops::Reduction::kSum, operand(node), source(node, 0)};
}

Step sort(const Tensor& node) {
  return ops::Argsort{operand(node), source(node, 0), /*descending=*/choice(node, 0, 2) == 1};
}

Step greatest(const Tensor& node) {
  return ops::Argsort{operand(node), source(node, 0), /*descending=*/true};
}

constexpr auto kArrayRules = std::to_array<Rule>({
    {"NONE"},
    {"VIEW"},
    {"RESHAPE"},
    {"PERMUTE"},
    {"TRANSPOSE"},
    {"ADD", binary<Binary::kAdd>, 2},
    {"SUB", binary<Binary::kSub>, 2},
    {"MUL", binary<Binary::kMul>, 2},
    {"DIV", binary<Binary::kDiv>, 2},
    {"REPEAT", repeat, 1},
    {"SQR", fixed_function<Unary::kSquare>, 1},
    {"SQRT", fixed_function<Unary::kSqrt>, 1},
    {"SCALE", scale, 1, words({0, 1})},
    {"CLAMP", fixed_function<Unary::kClamp>, 1, words({0, 1})},
    {"LOG", fixed_function<Unary::kLog>, 1},
    {"SIN", fixed_function<Unary::kSin>, 1},
    {"COS", fixed_function<Unary::kCos>, 1},
    {"UNARY", named_function, 1, words({0})},
    {"GLU", gated, 2, first_words(4)},
    {"CPY", copy, 2},
    {"CONT", copy, 1},
    {"DUP", copy, 1},
    {"CONCAT", concatenate, 2, words({0})},
    {"SET", update_part<false>, 2, first_words(5)},
    {"ACC", update_part<true>, 2, first_words(5)},
    {"GET_ROWS", gather, 2},
    {"SET_ROWS", scatter, 3},
    {"ADD_ID", add_rows, 3},
    {"FILL", fill, 1, words({0})},
    {"ARANGE", count_up, 0, first_words(3)},
    {"PAD", pad, 1, first_words(9)},
    {"TRI", triangle, 1, words({0})},
    {"DIAG", diagonal, 1},
    {"SUM", sum<false>, 1},
    {"SUM_ROWS", sum<false>, 1},
    {"MEAN", sum<true>, 1},
    {"CUMSUM", running_sum, 1},
    {"ARGSORT", sort, 1, words({0})},
    {"TOP_K", greatest, 1},
});

}  // namespace

std::span<const Rule> array_rules() { return kArrayRules; }

}  // namespace oldflame::ggml
