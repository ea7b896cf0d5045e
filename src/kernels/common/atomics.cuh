// The atomics that the hardware has. Under collisions they take time in proportion to the number of
// threads, where a compare-and-swap loop takes time in proportion to its square.
#pragma once

#include "atomics.hpp"
#include "numbers.cuh"

namespace oldflame::kernels {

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
