// Where the bits of each quantised type lie in a model file's blocks. Each layout is told once, as
// visits to its fields, and serves both reading and writing.
#pragma once

#include "../common/primitives.cuh"
#include "../params/packed.hpp"

namespace oldflame::kernels {

// `width` bits, from `bit` of the block's `byte`, are bits `position` and up of the value.
struct Field {
  uint32_t byte, bit, width, position;
};

template <DType kType, typename Visit>
DEVICE void visit_code(uint32_t group, uint32_t i, Visit visit) {
  if constexpr (kType == DType::kQ4_0) {
    visit({2 + i % 16, i / 16 * 4, 4, 0});
  } else if constexpr (kType == DType::kQ5_0) {
    visit({6 + i % 16, i / 16 * 4, 4, 0});
    visit({2 + i / 8, i % 8, 1, 4});
  } else if constexpr (kType == DType::kQ8_0) {
    visit({2 + i, 0, 8, 0});
  } else if constexpr (kType == DType::kQ4_K) {
    visit({16 + group / 2 * 32 + i, group % 2 * 4, 4, 0});
  } else if constexpr (kType == DType::kQ5_K) {
    visit({48 + group / 2 * 32 + i, group % 2 * 4, 4, 0});
    visit({16 + i, group, 1, 4});
  } else {
    visit({group / 4 * 64 + group % 2 * 32 + i, group % 4 / 2 * 4, 4, 0});
    visit({128 + group / 4 * 32 + i, group % 4 * 2, 2, 4});
  }
}

// A group's 16 bits of scale: a half, or in K types two bytes that multiply the block's scales.
template <DType kType, typename Visit>
DEVICE void visit_scale(uint32_t group, Visit visit) {
  if constexpr (!quantisation(kType).has_minimum) {
    const uint32_t first = kType == DType::kQ6_K ? 192 + 2 * group : 0;
    visit({first, 0, 8, 0});
    visit({first + 1, 0, 8, 8});
  } else if (group < 4) {
    visit({4 + group, 0, 6, 0});
    visit({8 + group, 0, 6, 8});
  } else {
    visit({8 + group, 0, 4, 0});
    visit({group, 6, 2, 4});
    visit({8 + group, 4, 4, 8});
    visit({4 + group, 6, 2, 12});
  }
}

// A K block's scale, and the scale of its minimums if it has them: two halves.
template <DType kType, typename Visit>
DEVICE void visit_block_scale(Visit visit) {
  constexpr Quantisation kFormat = quantisation(kType);
  constexpr uint32_t kBytes = kFormat.has_minimum ? 4 : kFormat.has_block_scale ? 2 : 0;
  constexpr uint32_t kFirst = kType == DType::kQ6_K ? 208 : 0;
  UNROLL for (uint32_t i = 0; i != kBytes; ++i)
    visit({kFirst + i, 0, 8, 8 * i});
}

template <DType kType>
class Block {
 public:
  static constexpr uint32_t kBytes = block_size(kType).bytes;
  static constexpr uint32_t kGroups = (1 << block_size(kType).elements_log2) / kGroupSize;
  static constexpr uint32_t kCodeFlip = kType == DType::kQ8_0 ? 0x80 : 0;  // it is stored signed

  DEVICE explicit Block(Address address) : address_(address) {}

  DEVICE uint32_t code(uint32_t group, uint32_t i) const {
    uint32_t value = 0;
    visit_code<kType>(group, i, [&](Field field) { value |= read(field); });
    return value ^ kCodeFlip;
  }
  DEVICE uint32_t scale(uint32_t group) const {
    uint32_t value = 0;
    visit_scale<kType>(group, [&](Field field) { value |= read(field); });
    return value;
  }
  DEVICE uint32_t block_scale() const {
    uint32_t value = 0;
    visit_block_scale<kType>([&](Field field) { value |= read(field); });
    return value;
  }

  // One thread writes a whole block: it clears it, then sets each value once.
  DEVICE void clear() const {
    NO_UNROLL for (uint32_t i = 0; i < kBytes; i += 2)
      store<uint16_t>(address_ + i, 0);
  }
  DEVICE void set_code(uint32_t group, uint32_t i, uint32_t value) const {
    visit_code<kType>(group, i, [&](Field field) { write(field, value ^ kCodeFlip); });
  }
  DEVICE void set_scale(uint32_t group, uint32_t value) const {
    visit_scale<kType>(group, [&](Field field) { write(field, value); });
  }
  DEVICE void set_block_scale(uint32_t value) const {
    visit_block_scale<kType>([&](Field field) { write(field, value); });
  }

 private:
  DEVICE uint32_t read(Field field) const {
    const uint32_t byte = load<uint8_t>(address_ + field.byte);
    return (byte >> field.bit & ((1U << field.width) - 1)) << field.position;
  }
  DEVICE void write(Field field, uint32_t value) const {
    const uint32_t bits = (value >> field.position & ((1U << field.width) - 1)) << field.bit;
    const Address address = address_ + field.byte;
    store<uint8_t>(address, field.width == 8 ? bits : load<uint8_t>(address) | bits);
  }

  Address address_;
};

// A group's scales as numbers.
template <DType kType>
struct Scales {
  static constexpr Quantisation kFormat = quantisation(kType);

  // The group's 16 bits are half `which` of `pair`.
  DEVICE Scales(uint32_t pair, int which, uint32_t block_scale) {
    const uint32_t low = pair >> 16 * which & 0xFF;
    const uint32_t high = pair >> (16 * which + 8) & 0xFF;
    if constexpr (kFormat.has_minimum) {
      scale[0] = widen_half(block_scale, 0) * static_cast<float>(low);
      minimum = widen_half(block_scale, 1) * static_cast<float>(high);
    } else if constexpr (kFormat.has_block_scale) {
      const float factor = widen_half(block_scale, 0);
      scale[0] = factor * static_cast<float>(static_cast<int8_t>(low));
      scale[1] = factor * static_cast<float>(static_cast<int8_t>(high));
    } else {
      scale[0] = widen_half(pair, which);
    }
  }

  DEVICE float scale_of(uint32_t i) const {
    return kFormat.scales == 2 && i >= kGroupSize / 2 ? scale[kFormat.scales - 1] : scale[0];
  }
  DEVICE float weight(uint32_t i, uint32_t code) const {
    return scale_of(i) * static_cast<float>(static_cast<int>(code) - kFormat.zero) - minimum;
  }

  float scale[kFormat.scales];
  float minimum = 0;
};

}  // namespace oldflame::kernels
