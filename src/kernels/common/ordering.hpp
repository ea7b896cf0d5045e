// Radix keys, which let sorts and argmax compare any plain type as unsigned integers.
#pragma once

#include "addressing.hpp"

namespace oldflame::kernels {

// Turns an element's bits into a key. Both zeros of a real type get the same one.
struct Ordering {
  uint64_t mask = 0;      // the bits that count: all, or all but the sign
  uint64_t sign = 0;      // 0 for an unsigned type
  uint64_t infinity = 0;  // 0 for an integer type
  uint64_t flip = 0;      // every bit of the type, to descend
  uint64_t nan_key = 0;

  template <typename Key>
  constexpr Key key_of(Key bits) const {
    const auto top = static_cast<Key>(sign);
    bits &= static_cast<Key>(mask);
    if (static_cast<Key>(infinity) == 0) return bits ^ top ^ static_cast<Key>(flip);
    const Key magnitude = bits & ~top;
    if (magnitude > static_cast<Key>(infinity)) return static_cast<Key>(nan_key);
    return (bits == magnitude ? top + magnitude : top - magnitude) ^ static_cast<Key>(flip);
  }
};

}  // namespace oldflame::kernels
