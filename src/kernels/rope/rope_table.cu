// RoPE from tables of cosines and sines. A thread takes an element.
#include "../common/numbers.cuh"
#include "rope_table.hpp"

namespace oldflame::kernels {

KERNEL(kPointwiseThreads, 4) rope_table(RopeTableParams p, uint32_t first_block) {
  uint32_t row = grid_thread_index(first_block);
  if (row >= p.count) return;
  const uint32_t i = p.length.take(row);
  const Address in = p.in.at(row);
  float value = load_real<float>(p.in.type, in + i * p.in_stride);
  if (i < 2 * p.pairs) {
    const bool second = p.interleaved ? i % 2 != 0 : i >= p.pairs;
    const uint32_t distance = p.interleaved ? 1 : p.pairs;
    const uint32_t pair = p.interleaved ? i / 2 : second ? i - p.pairs : i;
    const float other =
        load_real<float>(p.in.type, in + (second ? i - distance : i + distance) * p.in_stride);
    const auto given = static_cast<uint64_t>(load_integer(p.positions.type, p.positions.at(row)));
    const auto place = static_cast<uint32_t>(min<uint64_t>(given, p.places - 1));
    const auto look_up = [&](const RopeTableParams::Table& table) INLINED {
      return load_real<float>(p.table_type,
                              table.data + place * table.place_stride + pair * table.stride);
    };
    value = fma(value, look_up(p.cosines), (second ? other : -other) * look_up(p.sines));
  }
  store_real(p.out.type, p.out.at(row) + i * p.out_stride, value);
}

}  // namespace oldflame::kernels
