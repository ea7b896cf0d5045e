// The frame of the kernels that give a thread to each element.
#pragma once

#include "../common/numbers.cuh"
#include "functions.cuh"

namespace oldflame::kernels {

template <typename T>
DEVICE T argument_of(const PointwiseParams& p, int which, uint32_t index) {
  if (p.sources[which] == PointwiseParams::kNumber) return number_from<T>(p.numbers[which]);
  const Address address = p.in[which].at(index);
  if (p.sources[which] == PointwiseParams::kCoordinate) {
    return static_cast<T>(static_cast<int64_t>(address));
  }
  return load_as<T>(p.in[which].type, address);
}

template <typename T, T (*kEvaluate)(Function, Arguments<T>)>
DEVICE void for_each_element(const PointwiseParams& p, uint32_t first_block) {
  const uint32_t i = grid_thread_index(first_block);
  if (i >= p.count) return;
  const Arguments<T> x = {argument_of<T>(p, 0, i), argument_of<T>(p, 1, i), argument_of<T>(p, 2, i),
                          argument_of<T>(p, 3, i), number_from<T>(p.numbers[4])};
  const T result = kEvaluate(p.function, x);
  store_as(p.out.type, p.out.at(i), result);
}

}  // namespace oldflame::kernels
