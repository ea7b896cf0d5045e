// The elementwise engine: one function of up to five arguments, on every plain type.
#pragma once

#include <concepts>
#include <variant>

#include "kernels/elementwise/pointwise.hpp"
#include "ops/core/operation.hpp"

namespace oldflame::ops {

using kernels::Function;

// A value from the host. It keeps all 64 bits of an integer.
class Number {
 public:
  Number() = default;
  Number(std::integral auto value) : value_(static_cast<int64_t>(value)) {}
  Number(std::floating_point auto value) : value_(static_cast<double>(value)) {}

  bool operator==(const Number&) const = default;

  double real() const;
  // Rounded towards zero and limited to the range; 0 for NaN.
  int64_t whole() const;

 private:
  std::variant<int64_t, double> value_;
};

// The sum of the output element's indices, each times its axis's step. {1} counts along a row, and
// {1, -1} numbers the diagonals of a matrix.
struct Coordinate {
  Extents step = {};

  bool operator==(const Coordinate&) const = default;
};

using Argument = std::variant<Number, Tensor, Coordinate>;
using Arguments = std::array<Argument, kernels::kMaxArguments>;

// out = function(in[0], in[1], ...), as in Pointwise{Function::kClamp, out, {x, 0, 6}}. An argument
// that is left out is 0, and the fifth is always a number. Tensors have any plain type, any strides
// and any size; along each axis, an input has the output's extent or 1.
//
// Arguments are converted to the arithmetic, which is FP32, FP64 or 64-bit integer, and the result
// to the output's type. A real is rounded towards zero on its way to an integer, an integer keeps
// its low bits, and Bool takes any value but 0 as true.
struct Pointwise {
  Function function = Function::kCopy;
  Tensor out;
  Arguments in = {};
  // Any type whose arithmetic is wanted. By default it is FP64 if a tensor is F64, else FP32 if a
  // tensor is real or the function needs it.
  std::optional<DType> arithmetic = {};
};

Refusal refusal(const Pointwise& op);
void run(Context& context, const Pointwise& op);

inline Pointwise fill(const Tensor& out, Number value) { return {Function::kCopy, out, {value}}; }

// For a vector: element i becomes first + i * step.
inline Pointwise arange(const Tensor& out, Number first, Number step) {
  return {Function::kAddScaled, out, {first, Coordinate{{1}}, step}};
}

// These keep the elements of each matrix on and above a diagonal, or on and below it, and set the
// others to `outside`. A diagonal's number is the column less the row.
inline Pointwise triu(const Tensor& out, const Tensor& in, int64_t diagonal, Number outside = 0) {
  return {Function::kThreshold, out, {Coordinate{{1, -1}}, in, diagonal - 1, outside}};
}
inline Pointwise tril(const Tensor& out, const Tensor& in, int64_t diagonal, Number outside = 0) {
  return {Function::kThreshold, out, {Coordinate{{-1, 1}}, in, -diagonal - 1, outside}};
}

// out = function(a, b), on up to four axes. Each extent of `b` may be any that divides the
// output's, and `b` then repeats along that axis.
Pointwise with_repeats(Function function, const Tensor& out, const Tensor& a, const Tensor& b);

}  // namespace oldflame::ops
