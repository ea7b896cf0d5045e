// Reading and writing the unquantised types as FP32.
#pragma once

#include "primitives.cuh"

namespace oldflame::kernels {

DEVICE float widen_bfloat(uint32_t pair, int which) {
  return as_float(which == 0 ? pair << 16 : pair & 0xFFFF0000);
}

DEVICE uint16_t narrow_to_bfloat(float value) {
  const uint32_t bits = as_word(value);
  if (__builtin_isnan(value)) return bits >> 16 | 0x40;  // rounding could turn it into infinity
  return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

DEVICE float load_element(DType type, Address address) {
  if (type == DType::kF32) return load<float>(address);
  if (type == DType::kI32) return static_cast<float>(load<int32_t>(address));
  const uint32_t bits = load<uint16_t>(address);
  return type == DType::kF16 ? widen_half(bits, 0) : widen_bfloat(bits, 0);
}

DEVICE void store_element(DType type, Address address, float value) {
  if (type == DType::kF32) {
    store(address, value);
  } else if (type == DType::kI32) {
    store(address, static_cast<int32_t>(value));
  } else {
    store(address, type == DType::kF16 ? narrow_to_half(value) : narrow_to_bfloat(value));
  }
}

DEVICE uint32_t float_bytes(DType type) { return type == DType::kF32 ? 4 : 2; }

// Elements of a float type in 16 bytes, and one of them.
template <DType kType>
inline constexpr int kVectorElements = 16 / block_size(kType).bytes;

template <DType kType>
DEVICE float vector_element(Word4 vector, int index) {
  if constexpr (kType == DType::kF32) return as_float(vector[index]);
  if constexpr (kType == DType::kF16) return widen_half(vector[index / 2], index % 2);
  return widen_bfloat(vector[index / 2], index % 2);
}

}  // namespace oldflame::kernels
