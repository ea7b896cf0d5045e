// Choosing among types, since device code has no C++ library.
#pragma once

#include "primitives.cuh"

namespace oldflame::kernels {

template <bool kFirst, typename First, typename Second>
struct Choose {
  using Type = First;
};
template <typename First, typename Second>
struct Choose<false, First, Second> {
  using Type = Second;
};
template <bool kFirst, typename First, typename Second>
using Either = typename Choose<kFirst, First, Second>::Type;

// Calls `use<type>()`, for a type from kFirst to kLast that is known only at run time.
template <DType kFirst, DType kLast, typename Use>
DEVICE void with_type(DType type, Use use) {
  if constexpr (kFirst != kLast) {
    if (type != kFirst) return with_type<DType{static_cast<int>(kFirst) + 1}, kLast>(type, use);
  }
  use.template operator()<kFirst>();
}

}  // namespace oldflame::kernels
