// Atomic updates of every plain type. Under collisions the hardware's atomics take time in
// proportion to the number of threads, and a compare-and-swap loop in proportion to its square.
#pragma once

#include "atomics.hpp"
#include "numbers.cuh"

namespace oldflame::kernels {

template <typename Word, typename Change>
DEVICE void update_word(Address address, Change change) {
  for (Word seen = load_volatile<Word>(address), expected = ~seen; seen != expected;) {
    expected = seen;
    seen = swap_if_equal(address, expected, change(expected));
  }
}

// Replaces an element x by change(x), both as T. An element of 1 or 2 bytes is updated through the
// word that holds it, so all of that word must be allocated.
template <typename T, typename Change>
DEVICE void atomic_update(DType type, Address address, Change change) {
  if (type == DType::kF64 || type == DType::kI64) {
    return update_word<uint64_t>(address, [&](uint64_t bits) INLINED {
      const bool real = type == DType::kF64;
      const T value = change(real ? static_cast<T>(bit_cast<double>(bits))
                                  : static_cast<T>(static_cast<int64_t>(bits)));
      return real ? bit_cast<uint64_t>(static_cast<double>(value))
                  : static_cast<uint64_t>(static_cast<int64_t>(value));
    });
  }
  const bool whole = type == DType::kF32 || type == DType::kI32 || type == DType::kU32;
  const bool byte = type == DType::kI8 || type == DType::kU8 || type == DType::kBool;
  const uint32_t mask = whole ? 0xFFFFFFFF : byte ? 0xFF : 0xFFFF;
  const uint32_t shift = address % 4 * 8;
  update_word<uint32_t>(address & ~Address{3}, [&](uint32_t word) INLINED {
    const uint32_t bits = to_bits<T>(type, change(from_bits<T>(type, word >> shift & mask)));
    return (word & ~(mask << shift)) | (bits & mask) << shift;
  });
}

template <typename T>
DEVICE void atomic_add(DType type, Address address, T value) {
  if (type == DType::kF32) return atomic_add(address, static_cast<float>(value));
  if (type == DType::kI64) return atomic_add(address, static_cast<int64_t>(value));
  atomic_update<T>(type, address, [&](T x) INLINED { return x + value; });
}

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
