// Checking indices before they are used.
#pragma once

#include "ops/indexing/gather_scatter.hpp"
#include "torch/tensors.hpp"

namespace oldflame::pytorch {

// Each waits for the card.
std::optional<ops::BadIndex> first_bad_index(std::span<const ops::Index> indices);
// The first element that is neither from 0 to size - 1 nor `ignored`.
std::optional<int64_t> first_bad_index(const at::Tensor& indices, int64_t size,
                                       std::optional<int64_t> ignored = std::nullopt);

std::string out_of_bounds(int64_t index, int64_t dim, int64_t size);

}  // namespace oldflame::pytorch
