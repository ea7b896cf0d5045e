// Moving elements as bits, whatever their type.
#pragma once

#include "choose.cuh"

namespace oldflame::kernels {

// Bits is uint32_t, for elements of up to 4 bytes, or uint64_t. Calls `use<Unsigned>()`.
template <typename Bits, typename Use>
DEVICE void with_size(uint32_t bytes, Use use) {
  if (bytes == sizeof(Bits)) return use.template operator()<Bits>();
  if (sizeof(Bits) == 8 && bytes == 4) return use.template operator()<uint32_t>();
  if (bytes == 2) return use.template operator()<uint16_t>();
  use.template operator()<uint8_t>();
}

template <typename Bits>
DEVICE Bits load_bits(uint32_t bytes, Address address) {
  Bits bits;
  with_size<Bits>(bytes, [&]<typename Unsigned>() { bits = load<Unsigned>(address); });
  return bits;
}

template <typename Bits>
DEVICE void store_bits(uint32_t bytes, Address address, Bits bits) {
  with_size<Bits>(bytes, [&]<typename Unsigned>() { store(address, static_cast<Unsigned>(bits)); });
}

// An item is 1, 2, 4, 8 or 16 aligned bytes.
DEVICE Word4 load_item(uint32_t bytes, Address address) {
  if (bytes == 16) return load<Word4>(address);
  if (bytes == 8) return load<Word2>(address).xyxy;
  return {load_bits<uint32_t>(bytes, address), 0, 0, 0};
}

DEVICE void store_item(uint32_t bytes, Address address, Word4 item) {
  if (bytes == 16) return store(address, item);
  if (bytes == 8) return store<Word2>(address, item.xy);
  store_bits<uint32_t>(bytes, address, item.x);
}

DEVICE Word4 item_of(uint64_t repeated) { return bit_cast<Word2>(repeated).xyxy; }

DEVICE int64_t load_index(DType type, Address address) {
  return type == DType::kI64 ? load<int64_t>(address) : load<int32_t>(address);
}

DEVICE void store_index(DType type, Address address, int64_t index) {
  if (type == DType::kI64) return store(address, index);
  store(address, static_cast<int32_t>(index));
}

// A key with a tag that breaks its ties.
template <typename Key>
struct alignas(2 * sizeof(Key)) Entry {
  Key tag, key;

  DEVICE bool operator<(const Entry& other) const {
    if constexpr (sizeof(Key) == 4) return bit_cast<uint64_t>(*this) < bit_cast<uint64_t>(other);
    return key != other.key ? key < other.key : tag < other.tag;
  }
};

}  // namespace oldflame::kernels
