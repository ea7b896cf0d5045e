#include "ops/copy/concat.hpp"

#include <algorithm>
#include <utility>

#include "kernels/copy/concat.hpp"
#include "ops/copy/pad.hpp"
#include "ops/core/layout.hpp"
#include "ops/core/splitting.hpp"

namespace oldflame::ops {
namespace {

using kernels::BatchedCopyParams;

// Nothing if it has too many axes, or too long a stride.
std::optional<BatchedCopyParams::Piece> compact_piece(const BatchedCopy::Piece& piece) {
  std::array sides = {piece.out, piece.in};
  layout::simplify(sides);
  const uint32_t item = layout::widest_item(sides);
  const int64_t elements = item / layout::bytes_of(piece.out.type);
  for (Tensor& side : sides) {
    side = in_items(side, side.extent[0] / elements, side.stride[0] * elements);
  }
  const auto& [out, in] = sides;
  const int rank = std::max(out.rank(), 1);
  if (rank > kernels::kPieceAxes) return {};

  BatchedCopyParams::Piece compact = {.out = out.data,
                                      .in = in.data,
                                      .count = static_cast<uint32_t>(out.elements()),
                                      .item_bytes = item,
                                      .inner_axes = static_cast<uint32_t>(rank - 1)};
  for (int axis = 0; axis < rank; ++axis) {
    if (!std::in_range<int32_t>(out.stride[axis]) || !std::in_range<int32_t>(in.stride[axis])) {
      return {};
    }
    if (axis < rank - 1) compact.extents[axis] = Divisor::of(out.extent[axis]);
    compact.out_strides[axis] = static_cast<int32_t>(out.stride[axis]);
    compact.in_strides[axis] = static_cast<int32_t>(in.stride[axis]);
  }
  return compact;
}

void launch_pieces(Context& context, std::span<const BatchedCopyParams::Piece> pieces) {
  constexpr int64_t kBlockItems = int64_t{kernels::kPointwiseThreads} * kernels::kPieceItems;
  BatchedCopyParams p{};
  std::ranges::fill(p.first_blocks, ~0U);
  int64_t blocks = 0;
  for (size_t k = 0; k < pieces.size(); ++k) {
    p.pieces[k] = pieces[k];
    p.first_blocks[k] = static_cast<uint32_t>(blocks);
    blocks += divide_up(pieces[k].count, kBlockItems);
  }
  Grid grid = grid_of_items(blocks * kBlockItems, 16);
  grid.blocks = blocks;
  context.launch({"concat", "batched_copy"}, grid, p);
}

}  // namespace

Refusal refusal(const BatchedCopy& op) {
  for (const auto& [out, in] : op.pieces) {
    if (auto no = layout::refuse_quantised("input", in)) return no;
    if (out.type != in.type || out.extent != in.extent) {
      return refuse("output", out, "be " + describe(in));
    }
  }
  return {};
}

void run(Context& context, const BatchedCopy& op) {
  require("batched copy", refusal(op));
  std::vector<BatchedCopyParams::Piece> compact;
  for (const BatchedCopy::Piece& piece : op.pieces) {
    if (piece.out.elements() == 0) continue;
    for_each_piece(context, std::array{piece.out, piece.in}, {}, [&](const auto& part) {
      if (const auto fitted = compact_piece({part[0], part[1]})) {
        compact.push_back(*fitted);
      } else {
        run(context, Pad{.out = part[0], .in = part[1]});
      }
    });
  }
  for (std::span rest(compact); !rest.empty();) {
    const size_t count = std::min<size_t>(rest.size(), kernels::kMaxPieces);
    launch_pieces(context, rest.first(count));
    rest = rest.subspan(count);
  }
}

BatchedCopy concatenation(const Tensor& out, const std::vector<Tensor>& inputs, int axis) {
  require("concatenation", layout::refuse_bad_axis(axis));
  BatchedCopy op;
  op.pieces.reserve(inputs.size());
  int64_t first = 0;
  for (const Tensor& in : inputs) {
    op.pieces.push_back({out.slice(axis, first, in.extent[axis]), in});
    first += in.extent[axis];
  }
  if (first != out.extent[axis]) {
    require("concatenation", refuse("output", out, "be as long as its inputs together"));
  }
  return op;
}

Tensor reversed(Tensor tensor, int axis) {
  if (tensor.extent.at(axis) > 0) tensor.data += (tensor.extent[axis] - 1) * tensor.stride[axis];
  tensor.stride[axis] = -tensor.stride[axis];
  return tensor;
}

}  // namespace oldflame::ops
