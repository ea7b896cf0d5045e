// From a TensorIterator, which has broadcast and promoted by PyTorch's rules, to the elementwise
// engine.
#pragma once

#include <ATen/TensorIterator.h>

#include <initializer_list>

#include "ops/elementwise/pointwise.hpp"
#include "torch/native.hpp"

namespace oldflame::pytorch {

using ops::Function;
using Numbers = std::initializer_list<ops::Number>;

// Throws Unsupported for a type that the ops layer lacks.
ops::DType plain_type(at::ScalarType type);
ops::Number number_of(const at::Scalar& scalar);
// As an element of `type` would hold it. Integers wrap.
ops::Number rounded_to(at::ScalarType type, const at::Scalar& scalar);
// The same, but raises PyTorch's error if the type cannot hold the value.
ops::Number element_of(at::ScalarType type, const at::Scalar& value);

class Iteration {
 public:
  // `type` is what the inputs are promoted to.
  Iteration(at::TensorIteratorBase& iterator, at::ScalarType type);
  explicit Iteration(at::TensorIteratorBase& iterator);

  // An output or an input, as it is stored.
  ops::Tensor operand(int index) const;
  // An input, promoted. With `widely`, one from the host keeps the digits that a half lacks.
  ops::Argument input(int index, bool widely = false);

  void write(Function function, const ops::Arguments& arguments, int output = 0);
  // The arguments are the inputs, and then `numbers`.
  void apply(Function function, Numbers numbers = {});

 private:
  ops::Tensor stand_in_for(ops::Tensor tensor);

  at::TensorIteratorBase& iterator_;
  at::ScalarType type_;
  c10::SmallVector<at::Tensor, 2> stand_ins_;
};

// An iterator that broadcasts tensors of any types. An undefined `out` is allocated, with `type`.
at::TensorIterator iterate(const at::Tensor& out, std::initializer_list<at::Tensor> inputs,
                           std::optional<at::ScalarType> type = {});

// Gives one of PyTorch's dispatch stubs its kernel for our device.
template <typename Stub>
void serve(Stub& stub, typename Stub::FnPtr kernel) {
  stub.set_privateuse1_dispatch_ptr(kernel);
}

// A kernel that applies a function to the stub's inputs, and then to its scalars.
template <Function kFunction, typename Stub>
void serve(Stub& stub) {
  // NOLINTNEXTLINE(performance-unnecessary-value-param): the stub decides their types
  serve(stub, []<typename Iterator, typename... Scalars>(Iterator& iterator, Scalars... scalars) {
    Iteration(iterator).apply(kFunction, {number_of(scalars)...});
  });
}

// through_stubs() for each name in a list that has spaces between them, and no "aten::".
void all_through_stubs(std::string_view names);

}  // namespace oldflame::pytorch
