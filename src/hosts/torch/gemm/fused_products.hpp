#pragma once

#include <string_view>

#include "ops/gemm/gemm.hpp"

namespace oldflame::pytorch {

// `name` is that of its function, without the k. Raises for one that the epilogue lacks.
ops::Activation activation_named(std::string_view name, double first, double second);

}  // namespace oldflame::pytorch
