// Walks a list of tensors in one launch. A block takes a chunk of one entry, and a thread four
// elements at a time.
#pragma once

#include "foreach.hpp"
#include "vectors.cuh"

namespace oldflame::kernels {

DEVICE uint32_t entry_of_block(const List& list, uint32_t block) {
  uint32_t entry = 0;
  UNROLL for (uint32_t step = kMaxListEntries / 2; step > 0; step /= 2) {
    if (list.entries[entry + step - 1].end_block <= block) entry += step;
  }
  return entry;
}

DEVICE uint32_t first_block_of(const List& list, uint32_t entry) {
  return entry == 0 ? 0 : list.entries[entry - 1].end_block;
}

// Up to four elements. They move one by one at a tensor's end, or if it is not aligned.
struct Quad {
  // The bits stay as they are stored, and those beyond the end are 0.
  DEVICE Word4 load_from(DType type, Address tensor) const {
    const uint32_t bytes = float_bytes(type);
    const Address address = tensor + uint64_t{first} * bytes;
    if (is_whole(address, bytes)) return load_bytes(address, bytes == 4 ? 16 : 8);
    Word4 bits = {};
    UNROLL for (uint32_t i = 0; i < 4; ++i) {
      if (i >= left) break;
      if (bytes == 4) {
        bits[i] = load<uint32_t>(address + 4 * i);
      } else {
        bits[i / 2] |= uint32_t{load<uint16_t>(address + 2 * i)} << 16 * (i % 2);
      }
    }
    return bits;
  }

  DEVICE void store_to(DType type, Address tensor, Float4 values) const {
    const uint32_t bytes = float_bytes(type);
    const Address address = tensor + uint64_t{first} * bytes;
    if (is_whole(address, bytes)) return store_floats(type, address, values);
    NO_UNROLL for (uint32_t i = 0; i < min(left, 4U); ++i) {
      store_real(type, address + i * bytes, values.x);
      values = values.yzwx;
    }
  }

  DEVICE bool is_whole(Address address, uint32_t bytes) const {
    return left >= 4 && (static_cast<uint32_t>(address) & (4 * bytes - 1)) == 0;
  }

  uint32_t first, left;
};

template <typename Use>
DEVICE void for_each_quad(const List& list, uint32_t entry, uint32_t block, Use use) {
  const uint32_t start = (block - first_block_of(list, entry)) * kListChunk;
  const uint32_t end = min(start + kListChunk, list.entries[entry].count);
  NO_UNROLL for (uint32_t i = start + 4 * thread_index(); i < end; i += 4 * kElementThreads) {
    use(Quad{i, end - i});
  }
}

}  // namespace oldflame::kernels
