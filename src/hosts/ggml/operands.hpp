// From a ggml tensor to one of ours.
#pragma once

#include <optional>
#include <stdexcept>

#include "ggml/abi.hpp"
#include "ops/core/tensor.hpp"

namespace oldflame::ggml {

// A node that none of our operators expresses. The message is the reason.
class Declined : public std::invalid_argument {
 public:
  using std::invalid_argument::invalid_argument;
};

std::optional<ops::DType> type_of(Type type);

// Throws Declined for a type that we lack.
ops::Tensor operand(const Tensor& tensor);
// Throws Declined for all but F32, F16 and BF16.
ops::Tensor float_operand(const Tensor& tensor);

}  // namespace oldflame::ggml
