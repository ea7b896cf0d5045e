// Element types, as both host and device code name them.
#pragma once

#include <stdint.h>  // NOLINT(modernize-deprecated-headers): device code has no C++ library

namespace oldflame::kernels {

// The quantised types have ggml's block layouts.
enum class DType : int32_t {
  kF32,
  kF16,
  kBF16,
  kI32,
  kI64,
  kQ4_0,
  kQ5_0,
  kQ8_0,
  kQ4_K,
  kQ5_K,
  kQ6_K,
};

// Bytes in one block, and the base-2 logarithm of its element count. A plain type's block is one
// element.
struct BlockSize {
  int bytes;
  int elements_log2;
};

constexpr BlockSize block_size(DType type) {
  switch (type) {
    case DType::kF32:
    case DType::kI32: return {4, 0};
    case DType::kF16:
    case DType::kBF16: return {2, 0};
    case DType::kI64: return {8, 0};
    case DType::kQ4_0: return {18, 5};
    case DType::kQ5_0: return {22, 5};
    case DType::kQ8_0: return {34, 5};
    case DType::kQ4_K: return {144, 8};
    case DType::kQ5_K: return {176, 8};
    case DType::kQ6_K: return {210, 8};
  }
  return {};
}

constexpr bool is_quantised(DType type) { return type >= DType::kQ4_0; }
constexpr bool is_float(DType type) { return type <= DType::kBF16; }

}  // namespace oldflame::kernels
