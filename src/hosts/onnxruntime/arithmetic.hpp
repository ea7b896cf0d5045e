// Elementwise functions of values, which broadcast. Results are dense.
#pragma once

#include <variant>

#include "kernels/elementwise/activation.hpp"
#include "onnxruntime/pass.hpp"
#include "ops/elementwise/pointwise.hpp"

namespace oldflame::onnx {

using kernels::Function;
using Argument = std::variant<Value, double>;

// The result has `type`; without one, Bool for a test and otherwise that of the first argument.
Value compute(Call& c, Function function, const std::vector<Argument>& arguments,
              std::optional<DType> type = {}, int output = kNoOutput);

Value copied(Call& c, const Value& x, DType type);
Value activate(Call& c, const Value& x, kernels::Activation activation);
// Each element is the sum of its indices times `steps`, plus `first`.
Value coordinates(Call& c, const Ints& shape, const Ints& steps, int64_t first = 0);

inline Value add(Call& c, const Value& a, const Argument& b) {
  return compute(c, Function::kAdd, {a, b});
}
inline Value subtract(Call& c, const Value& a, const Argument& b) {
  return compute(c, Function::kSub, {a, b});
}
inline Value multiply(Call& c, const Value& a, const Argument& b) {
  return compute(c, Function::kMul, {a, b});
}
inline Value divide(Call& c, const Value& a, const Argument& b) {
  return compute(c, Function::kDiv, {a, b});
}
inline Value less(Call& c, const Argument& a, const Argument& b) {
  return compute(c, Function::kLess, {a, b});
}
inline Value equal(Call& c, const Value& a, const Argument& b) {
  return compute(c, Function::kEqual, {a, b});
}
inline Value where(Call& c, const Value& test, const Value& yes, const Argument& no) {
  return compute(c, Function::kWhere, {test, yes, no}, yes.type);
}

}  // namespace oldflame::onnx
