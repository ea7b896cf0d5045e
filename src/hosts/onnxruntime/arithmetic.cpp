#include "onnxruntime/arithmetic.hpp"

#include <algorithm>
#include <cmath>

#include "onnxruntime/arrays.hpp"
#include "onnxruntime/formula.hpp"

namespace oldflame::onnx {
namespace {

// The functions that exporters use on shapes. None for the others, and for what would trap.
template <typename T>
std::optional<T> evaluate(Function function, T a, T b, T c) {
  // Integers wrap, as on the card.
  using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  const auto x = static_cast<Wrapping>(a), y = static_cast<Wrapping>(b);
  if (a != a || b != b) return {};  // NOLINT(misc-redundant-expression): NaN
  switch (function) {
    case Function::kAdd: return x + y;
    case Function::kSub: return x - y;
    case Function::kMul: return x * y;
    case Function::kNeg: return -x;
    case Function::kMax: return std::max(a, b);
    case Function::kMin: return std::min(a, b);
    case Function::kWhere: return a != 0 ? b : c;
    case Function::kEqual: return a == b;
    case Function::kLess: return a < b;
    case Function::kLessEqual: return a <= b;
    case Function::kGreater: return a > b;
    case Function::kGreaterEqual: return a >= b;
    case Function::kAnd: return a != 0 && b != 0;
    case Function::kOr: return a != 0 || b != 0;
    default: break;
  }
  if constexpr (std::is_integral_v<T>) {
    if (function == Function::kDivTrunc && b > 0) return a / b;
    if (function == Function::kRemainder && b > 0) return a % b + (a % b < 0 ? b : 0);
  } else {
    if (function == Function::kDiv) return a / b;
    if (function == Function::kReciprocal) return 1 / a;
    if (function == Function::kSqrt) return std::sqrt(a);
    if (function == Function::kFloor) return std::floor(a);
    if (function == Function::kCeil) return std::ceil(a);
  }
  return {};
}

template <typename T>
Value compute_on_host(Function function, const std::vector<Argument>& arguments, DType type,
                      const Ints& shape) {
  std::vector<T> results(product(shape));
  std::vector columns(std::max<size_t>(arguments.size(), 3), results);
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Value* const value = std::get_if<Value>(&arguments[i]);
    columns[i] = (value != nullptr ? *value : scalar(DType::kF64, std::get<double>(arguments[i])))
                     .stretched(shape)
                     .read<T>();
  }
  for (size_t i = 0; i < results.size(); ++i) {
    const std::optional<T> result = evaluate(function, columns[0][i], columns[1][i], columns[2][i]);
    if (!result) return {};
    results[i] = *result;
  }
  return literal(type, shape, results);
}

Operand operand_for(const Argument& argument) {
  const Value* const value = std::get_if<Value>(&argument);
  return value != nullptr ? operand_of(*value) : ops::Number(std::get<double>(argument));
}

DType arithmetic_for(Function function, const std::vector<Value>& values) {
  const auto any = [&](auto test) { return std::ranges::any_of(values, test, &Value::type); };
  if (any([](DType type) { return type == DType::kF64; })) return DType::kF64;
  if (any(is_floating)) return DType::kF32;
  return kernels::needs_reals(function) ? DType::kF64 : DType::kI64;
}

}  // namespace

Value compute(Call& c, Function function, const std::vector<Argument>& arguments,
              std::optional<DType> type, int output) {
  std::vector<Value> values;
  Ints shape;
  for (const Argument& argument : arguments) {
    if (const Value* const value = std::get_if<Value>(&argument)) {
      values.push_back(*value);
      shape = broadcast(shape, value->shape);
    }
  }
  const bool tests = kernels::is_among(function, Function::kEqual, Function::kXor) ||
                     function == Function::kIsNan || function == Function::kIsInfinite;
  if (!type) type = tests ? DType::kBool : values.at(0).type;
  const DType arithmetic = arithmetic_for(function, values);
  Value out;
  if (suits_host(values, product(shape))) {
    out = is_floating(arithmetic) ? compute_on_host<double>(function, arguments, *type, shape)
                                  : compute_on_host<int64_t>(function, arguments, *type, shape);
  }
  if (out) {
    c.set(output, out);
    return out;
  }
  Formula formula = {Formula::Apply{function, arithmetic}, *type, shape};
  std::ranges::transform(arguments, std::back_inserter(formula.operands), operand_for);
  return c.defer(std::move(formula), output);
}

Value copied(Call& c, const Value& x, DType type) {
  const DType arithmetic = arithmetic_for(Function::kCopy, {x, {.type = type}});
  return c.defer({Formula::Apply{Function::kCopy, arithmetic}, type, x.shape, {operand_of(x)}});
}

void copy(Call& c, const Value& to, const Value& from) {
  c.run(ops::Pointwise{Function::kCopy,
                       c(to),
                       {argument_of(c, operand_of(from.stretched(to.shape)))},
                       arithmetic_for(Function::kCopy, {to, from})});
}

Value activate(Call& c, const Value& x, kernels::Activation activation) {
  if (activation.is_identity()) return x;
  return compute(c, activation.function, {x, double{activation.alpha}, double{activation.beta}});
}

Value coordinates(Call& c, const Ints& shape, const Ints& steps, int64_t first) {
  return c.defer({Formula::Coordinates{steps, first}, DType::kI64, shape});
}

}  // namespace oldflame::onnx
