#include "ggml/operands.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "ggml/host.hpp"

namespace oldflame::ggml {

std::optional<ops::DType> type_of(Type type) {
  using ops::DType;
  switch (type) {
    case Type::kF32: return DType::kF32;
    case Type::kF16: return DType::kF16;
    case Type::kBF16: return DType::kBF16;
    case Type::kI32: return DType::kI32;
    case Type::kI64: return DType::kI64;
    case Type::kQ4_0: return DType::kQ4_0;
    case Type::kQ5_0: return DType::kQ5_0;
    case Type::kQ8_0: return DType::kQ8_0;
    case Type::kQ4_K: return DType::kQ4_K;
    case Type::kQ5_K: return DType::kQ5_K;
    case Type::kQ6_K: return DType::kQ6_K;
  }
  return std::nullopt;
}

ops::Tensor operand(const Tensor& tensor) {
  const std::optional<ops::DType> type = type_of(tensor.type);
  if (!type) {
    throw Declined(
        fmt::format("Oldflame has no kernels for the type {}. Use a model in F16, BF16, Q8_0, "
                    "Q6_K, Q5_K, Q4_K, "
                    "Q5_0 or Q4_0",
                    host().type_name(tensor.type)));
  }
  ops::Tensor result{.data = tensor.address(), .type = *type};
  std::ranges::copy(tensor.extent, result.extent.begin());
  const auto unused = std::ranges::copy(tensor.stride, result.stride.begin()).out;
  std::fill(unused, result.stride.end(), result.stride[3] * result.extent[3]);
  return result;
}

}  // namespace oldflame::ggml
