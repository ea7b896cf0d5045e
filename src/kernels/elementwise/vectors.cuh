// Four adjacent elements of F32, F16, BF16, U8 or Bool. Loading and widening are separate, so that
// a thread can start all its loads before it waits for one.
#pragma once

#include "../common/numbers.cuh"

namespace oldflame::kernels {

// 1, 2, 4, 8 or 16 bytes. The rest of the result is 0.
DEVICE Word4 load_bytes(Address address, int bytes) {
  Word4 bits = {};
  if (bytes == 16) {
    bits = load<Word4>(address);
  } else if (bytes == 8) {
    bits.xy = load<Word2>(address);
  } else if (bytes == 4) {
    bits.x = load<uint32_t>(address);
  } else {
    bits.x = bytes == 2 ? load<uint16_t>(address) : load<uint8_t>(address);
  }
  return bits;
}

DEVICE Float4 widen_floats(DType type, Word4 bits) {
  if (type == DType::kF32) return bit_cast<Float4>(bits);
  Float4 values;
  if (type == DType::kF16) {
    UNROLL for (int i = 0; i < 4; ++i)
      values[i] = vector_element<DType::kF16>(bits, i);
  } else {
    UNROLL for (int i = 0; i < 4; ++i)
      values[i] = vector_element<DType::kBF16>(bits, i);
  }
  return values;
}

DEVICE Float4 widen_vector(DType type, Word4 bits) {
  if (is_float(type)) return widen_floats(type, bits);
  // A byte in the low bits of 2^23 needs no conversion, which is slow.
  Float4 values;
  UNROLL for (int i = 0; i < 4; ++i) {
    values[i] = as_float(permute(bits.x, 0x4B000000, 0x7440 + i)) - 0x1p23F;
  }
  return values;
}

DEVICE void store_floats(DType type, Address address, Float4 v) {
  const auto bfloats = [](float low, float high) INLINED {
    return narrow_to_bfloat(low) | uint32_t{narrow_to_bfloat(high)} << 16;
  };
  if (type == DType::kF32) return store(address, v);
  if (type == DType::kF16) return store(address, Word2{make_half2(v.x, v.y), make_half2(v.z, v.w)});
  store(address, Word2{bfloats(v.x, v.y), bfloats(v.z, v.w)});
}

// Not for U8.
DEVICE void store_vector(DType type, Address address, Float4 v) {
  if (is_float(type)) return store_floats(type, address, v);
  uint32_t truths = 0;
  UNROLL for (int i = 0; i < 4; ++i)
    truths |= v[i] != 0 ? 1U << 8 * i : 0;
  store(address, truths);
}

}  // namespace oldflame::kernels
