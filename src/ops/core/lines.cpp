#include "ops/core/lines.hpp"

#include <algorithm>
#include <bit>

namespace oldflame::ops {

Teams plan_teams(int64_t items, int64_t share, int64_t abreast, int most_threads) {
  const auto power = [](int64_t n, int64_t most) {
    return std::bit_ceil<uint64_t>(std::clamp<int64_t>(n, 1, most));
  };
  const uint64_t width = power(abreast, 32);
  uint64_t lanes = power(divide_up(items, share), most_threads / static_cast<int64_t>(width));
  // Eight lanes use whole sectors.
  if (width == 1) lanes = std::max(lanes, power(items, 8));
  return {{static_cast<uint32_t>(std::countr_zero(width)),
           static_cast<uint32_t>(std::countr_zero(lanes))},
          std::max(static_cast<int>(lanes * width), 128)};
}

Grid grid_of_teams(const Teams& teams, int64_t blocks, const Tensor& tensor) {
  const auto elements = static_cast<double>(tensor.elements());
  const auto threads = static_cast<double>(blocks * teams.threads);
  return {blocks, teams.threads,
          elements * (tensor.type == DType::kF64 ? 1500 : 60) + 300 * threads,
          elements * 6 * static_cast<double>(element_bytes(tensor))};
}

}  // namespace oldflame::ops
