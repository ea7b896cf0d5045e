// Strided addressing: turns a flat index into an address. These cards have no integer divide
// instruction, so division is a multiply and a shift.
#pragma once

#include "types.hpp"

namespace oldflame::kernels {

using Address = uint64_t;

// Flat indices stay below this, so that Divisor's sum cannot overflow.
inline constexpr int64_t kMaxIndex = int64_t{1} << 31;

// Division by a number fixed at launch, as a multiply and a shift.
struct Divisor {
  uint32_t value = 1;
  uint32_t multiplier = 1;
  uint32_t shift = 0;

  static constexpr Divisor of(int64_t value) {
    uint32_t shift = 0;
    while ((int64_t{1} << shift) < value) ++shift;
    const uint64_t excess = (uint64_t{1} << shift) - value;
    return {static_cast<uint32_t>(value), static_cast<uint32_t>((excess << 32) / value + 1), shift};
  }

  constexpr uint32_t quotient(uint32_t n) const {
    return (static_cast<uint32_t>(uint64_t{n} * multiplier >> 32) + n) >> shift;
  }
  constexpr uint32_t remainder(uint32_t n) const { return n - quotient(n) * value; }
  // Takes the lowest digit off a mixed-radix index.
  constexpr uint32_t take(uint32_t& n) const {
    const uint32_t digit = remainder(n);
    n = quotient(n);
    return digit;
  }
};

// [head size, index, heads, batches], where the index counts tokens or keys.
struct Heads {
  Address data;
  int64_t stride, head_stride, batch_stride;

  constexpr Address at(uint32_t index, uint32_t head, uint32_t batch) const {
    return data + index * stride + head * head_stride + batch * batch_stride;
  }
};

inline constexpr int kMaxInnerAxes = 7;

// A tensor as a function from a flat index to an address. Axes that follow each other in memory are
// merged, so a contiguous tensor has no inner axis and costs one multiply.
struct Operand {
  struct Axis {
    Divisor extent;
    int64_t stride = 0;
  };

  Address data = 0;  // 0 for an absent tensor
  DType type = DType::kF32;
  int32_t inner_axes = 0;
  int64_t outer_stride = 0;
  Axis inner[kMaxInnerAxes] = {};

  constexpr Address at(uint32_t index) const {
    Address address = data;
#ifdef __CUDA_ARCH__
#pragma nounroll
#endif
    for (int axis = 0; axis < inner_axes; ++axis) {
      address += inner[axis].extent.take(index) * inner[axis].stride;
    }
    return address + index * outer_stride;
  }
};

}  // namespace oldflame::kernels
