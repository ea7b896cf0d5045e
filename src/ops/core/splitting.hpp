// Cutting a job into pieces that the kernels' 32-bit indices can count.
#pragma once

#include <array>
#include <bitset>
#include <optional>

#include "ops/core/context.hpp"
#include "ops/core/operation.hpp"

namespace oldflame::ops {

using Axes = std::bitset<kMaxRank>;
inline constexpr Axes kRowAxis = 0b1;

// Refuses a job that is too large even when it is cut along all but the `whole` axes.
Refusal refuse_unless_pieces_fit(const Tensor& job, Axes whole);

// One cut of a job, along the slowest axis that allows it.
struct Cut {
  // None if the job has fewer elements than `limit`, or cannot be cut.
  static std::optional<Cut> of(std::span<const Tensor> tensors, int64_t limit, Axes whole);

  // The piece that starts at `first`, of any of the job's tensors.
  Tensor piece_of(const Tensor& tensor, int64_t first) const;

  int axis;
  int64_t extent;
  int64_t step;  // the extent of every piece but the last
};

// Calls use(piece) for each piece of a job, in the order of its elements. The first tensor has the
// job's shape. Along an axis where it has several indices and that is not `whole`, the extents of
// the others divide its own, and they repeat. So `Tensor()` may stand for an absent one.
template <size_t kSize, typename Use>
void for_each_piece(int64_t limit, const std::array<Tensor, kSize>& tensors, Axes whole,
                    const Use& use) {
  const std::optional<Cut> cut = Cut::of(tensors, limit, whole);
  if (!cut) return use(tensors);
  for (int64_t first = 0; first < cut->extent; first += cut->step) {
    std::array<Tensor, kSize> piece = tensors;
    for (Tensor& tensor : piece) tensor = cut->piece_of(tensor, first);
    for_each_piece(limit, piece, whole, use);
  }
}

template <size_t kSize, typename Use>
void for_each_piece(const Context& context, const std::array<Tensor, kSize>& tensors, Axes whole,
                    const Use& use) {
  for_each_piece(context.limits().elements, tensors, whole, use);
}

// The piece of a tensor that may be absent.
inline std::optional<Tensor> if_given(const std::optional<Tensor>& tensor, const Tensor& piece) {
  return tensor ? std::optional(piece) : std::nullopt;
}

}  // namespace oldflame::ops
