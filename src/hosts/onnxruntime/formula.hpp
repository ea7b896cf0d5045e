// Elementwise work and reductions are put off until a kernel needs their results, so that a chain
// of them is one launch of a generated kernel. Each step still rounds to its own type.
#pragma once

#include <span>
#include <variant>

#include "onnxruntime/pass.hpp"
#include "ops/elementwise/pointwise.hpp"
#include "ops/reduce/reduce.hpp"

namespace oldflame::onnx {

using Operand = std::variant<Value, ops::Number>;

// The elements of a dense value, in terms of others.
struct Formula {
  // Of operands that broadcast.
  struct Apply {
    ops::Function function;
    DType arithmetic;
  };
  // Of one operand, along the axes where the result has one element.
  struct Reduce {
    ops::Reduction kind;
    double power;
  };
  // The sum of the indices times `steps`, plus `first`.
  struct Coordinates {
    Ints steps;
    int64_t first;
  };

  std::variant<Apply, Reduce, Coordinates> rule;
  DType type;
  Ints shape;
  std::vector<Operand> operands = {};
};

// A single number that the host knows travels in the launch.
Operand operand_of(const Value& value);
ops::Argument argument_of(Call& c, const Operand& operand);

// Of a view that no formula reads, from a number or from a value of its shape.
struct Assignment {
  Value to;
  Operand from;
};

// Gives a deferred storage its elements.
void evaluate(Pass& pass, const std::shared_ptr<Storage>& storage);
// Does so for those of Pass::deferred, from this one on, that more than formulas hold.
void evaluate_deferred(Pass& pass, size_t first = 0);

}  // namespace oldflame::onnx
