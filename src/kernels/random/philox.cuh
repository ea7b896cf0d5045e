// Philox 4x32-10, the counter-based generator of Salmon, Moraes, Dror and Shaw.
#pragma once

#include "../common/primitives.cuh"
#include "random.hpp"

namespace oldflame::kernels {

// The counter's low 64 bits are `position`, and its high ones `stream`.
DEVICE Word4 philox(uint64_t seed, uint64_t position, uint64_t stream = 0) {
  auto key = bit_cast<Word2>(seed);
  Word4 counter;
  counter.xy = bit_cast<Word2>(position);
  counter.zw = bit_cast<Word2>(stream);
  UNROLL for (int round = 0; round < 10; ++round) {
    const auto first = bit_cast<Word2>(uint64_t{counter.x} * 0xD2511F53);
    const auto second = bit_cast<Word2>(uint64_t{counter.z} * 0xCD9E8D57);
    counter = {second.y ^ counter.y ^ key.x, second.x, first.y ^ counter.w ^ key.y, first.x};
    key += Word2{0x9E3779B9, 0xBB67AE85};
  }
  return counter;
}

DEVICE uint64_t stream_of(const RandomSource& source) {
  return source.stream + (source.stream_base != 0 ? load<uint64_t>(source.stream_base) : 0);
}

DEVICE Word4 draw(const RandomSource& source, uint32_t index) {
  return philox(source.seed, source.first_draw + index, stream_of(source));
}

// In [0, 1), from the top 24 or 53 bits.
DEVICE float unit_interval(uint32_t bits) { return static_cast<float>(bits >> 8) * 0x1p-24F; }
DEVICE double unit_interval(uint64_t bits) { return static_cast<double>(bits >> 11) * 0x1p-53; }

}  // namespace oldflame::kernels
