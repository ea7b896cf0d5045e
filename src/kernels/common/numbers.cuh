// Reading and writing every plain type. T, the type of the arithmetic, is float, double
// or int64_t.
#pragma once

#include "choose.cuh"
#include "elements.cuh"

namespace oldflame::kernels {

// For the real types. With float, F64 is left out.
template <typename T>
DEVICE T load_real(DType type, Address address) {
  if (sizeof(T) == 8 && type == DType::kF64) return static_cast<T>(load<double>(address));
  if (type == DType::kF32) return static_cast<T>(load<float>(address));
  const uint32_t bits = load<uint16_t>(address);
  return static_cast<T>(type == DType::kF16 ? widen_half(bits, 0) : widen_bfloat(bits, 0));
}

template <typename T>
DEVICE void store_real(DType type, Address address, T value) {
  if (sizeof(T) == 8 && type == DType::kF64) return store(address, static_cast<double>(value));
  const auto single = static_cast<float>(value);
  if (type == DType::kF32) return store(address, single);
  store(address, type == DType::kF16 ? narrow_to_half(single) : narrow_to_bfloat(single));
}

// For the integer types and Bool.
DEVICE int64_t load_integer(DType type, Address address) {
  switch (type) {
    case DType::kI64: return load<int64_t>(address);
    case DType::kI32: return load<int32_t>(address);
    case DType::kU32: return load<uint32_t>(address);
    case DType::kI16: return load<int16_t>(address);
    case DType::kU16: return load<uint16_t>(address);
    case DType::kI8: return load<int8_t>(address);
    default: return load<uint8_t>(address);
  }
}

// Keeps the low bits; Bool takes any value but 0 as true.
DEVICE void store_integer(DType type, Address address, int64_t value) {
  switch (type) {
    case DType::kI64: return store(address, value);
    case DType::kI32:
    case DType::kU32: return store(address, static_cast<uint32_t>(value));
    case DType::kI16:
    case DType::kU16: return store(address, static_cast<uint16_t>(value));
    default: return store<uint8_t>(address, type == DType::kBool ? value != 0 : value);
  }
}

template <typename T>
DEVICE T load_as(DType type, Address address) {
  if (is_float(type)) return static_cast<T>(load_real<float>(type, address));
  if (type == DType::kF64) return static_cast<T>(load<double>(address));
  return static_cast<T>(load_integer(type, address));
}

// A real value is rounded towards zero on its way to an integer.
template <typename T>
DEVICE void store_as(DType type, Address address, T value) {
  if (is_float(type)) return store_real(type, address, static_cast<float>(value));
  if (type == DType::kF64) return store(address, static_cast<double>(value));
  store_integer(type, address, type == DType::kBool ? value != 0 : static_cast<int64_t>(value));
}

// A parameter of 4 or 8 bytes, from the low bits of a 64-bit field.
template <typename T>
DEVICE T number_from(uint64_t bits) {
  return bit_cast<T>(static_cast<Either<sizeof(T) == 8, uint64_t, uint32_t>>(bits));
}

// For any type of 4 or 8 bytes.
template <typename T>
DEVICE T shuffle_xor(T value, int lanes) {
  if constexpr (sizeof(T) == 4) {
    return bit_cast<T>(shuffle_xor(bit_cast<float>(value), lanes));
  } else {
    const auto words = bit_cast<Word2>(value);
    return bit_cast<T>(Word2{shuffle_xor(words.x, lanes), shuffle_xor(words.y, lanes)});
  }
}

// The value of a type of up to 4 bytes from the low bits of a word, and back.
template <typename T>
DEVICE T from_bits(DType type, uint32_t bits) {
  switch (type) {
    case DType::kF32: return static_cast<T>(as_float(bits));
    case DType::kF16: return static_cast<T>(widen_half(bits, 0));
    case DType::kBF16: return static_cast<T>(widen_bfloat(bits, 0));
    case DType::kI32: return static_cast<int32_t>(bits);
    case DType::kI16: return static_cast<int16_t>(bits);
    case DType::kI8: return static_cast<int8_t>(bits);
    default: return bits;
  }
}
template <typename T>
DEVICE uint32_t to_bits(DType type, T value) {
  switch (type) {
    case DType::kF32: return as_word(static_cast<float>(value));
    case DType::kF16: return narrow_to_half(static_cast<float>(value));
    case DType::kBF16: return narrow_to_bfloat(static_cast<float>(value));
    case DType::kBool: return value != 0;
    default: return static_cast<int64_t>(value);
  }
}

}  // namespace oldflame::kernels
