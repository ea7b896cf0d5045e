// The atomics that the hardware has. Under collisions they take time in proportion to the number of
// threads, where a compare-and-swap loop takes time in proportion to its square.
#pragma once

#include "atomics.hpp"
#include "numbers.cuh"

namespace oldflame::kernels {

// For a word that other threads update atomically meanwhile.
template <typename T>
DEVICE T load_volatile(Address address) {
  return *reinterpret_cast<const volatile __attribute__((address_space(1))) T*>(address);
}

#define REDUCTION(name, T, instruction, constraint)                                       \
  DEVICE void name(Address address, T value) {                                            \
    asm volatile("red.global." instruction " [%0], %1;" ::"l"(address), constraint(value) \
                 : "memory");                                                             \
  }
REDUCTION(atomic_add, uint32_t, "add.u32", "r")
REDUCTION(atomic_add_half2, uint32_t, "add.noftz.f16x2", "r")
REDUCTION(atomic_add_double, double, "add.f64", "d")
REDUCTION(atomic_min, int32_t, "min.s32", "r")
REDUCTION(atomic_max, int32_t, "max.s32", "r")
REDUCTION(atomic_min, uint32_t, "min.u32", "r")
REDUCTION(atomic_max, uint32_t, "max.u32", "r")
REDUCTION(atomic_min, int64_t, "min.s64", "l")
REDUCTION(atomic_max, int64_t, "max.s64", "l")
REDUCTION(atomic_min, uint64_t, "min.u64", "l")
REDUCTION(atomic_max, uint64_t, "max.u64", "l")
#undef REDUCTION

// A compare-and-swap loop before Pascal, so the launcher must give its grid a Contention there.
DEVICE void atomic_add(Address address, double value) {
  if constexpr (kTarget >= kFirstWithDoubleAtomics) {
    atomic_add_double(address, value);
  } else {
    atomic_add(DType::kF64, address, value);
  }
}

// ptxas turns the instruction for one half into a compare-and-swap loop, so this adds to a pair.
// The other half gets -0, which changes no number but may change the bits of a NaN.
DEVICE void atomic_add_half(Address address, uint16_t half) {
  constexpr uint32_t kMinusZero = 0x8000;
  atomic_add_half2(address & ~Address{3},
                   address % 4 == 0 ? kMinusZero << 16 | half : uint32_t{half} << 16 | kMinusZero);
}

template <typename T>
DEVICE void atomic_extreme(bool greatest, Address address, T value) {
  if (greatest) {
    atomic_max(address, value);
  } else {
    atomic_min(address, value);
  }
}

// The maximum or minimum of floats or doubles, keeping NaN. Those without a sign are ordered as
// signed integers, and those with one as unsigned integers in reverse.
template <typename Signed, typename Unsigned, typename T>
DEVICE void atomic_real_extreme(bool greatest, Address address, T value) {
  const T held = load_volatile<T>(address);
  if (__builtin_isnan(held) || (greatest ? value <= held : value >= held)) return;
  Unsigned bits = bit_cast<Unsigned>(value);
  // No later update can replace this NaN.
  if (__builtin_isnan(value)) bits = ~Unsigned{0} >> (greatest ? 1 : 0);
  if (static_cast<Signed>(bits) >= 0) {
    atomic_extreme(greatest, address, static_cast<Signed>(bits));
  } else {
    atomic_extreme(!greatest, address, bits);
  }
}

}  // namespace oldflame::kernels
