// Concatenation and stacking, as a batch of strided copies in one launch. Each block works on one
// of them.
#include "../common/bits.cuh"
#include "concat.hpp"

namespace oldflame::kernels {

KERNEL(kPointwiseThreads, 6) batched_copy(BatchedCopyParams p, uint32_t first_block) {
  const uint32_t block = block_index(first_block);
  uint32_t which = 0;
  UNROLL for (uint32_t step = kMaxPieces / 2; step > 0; step /= 2) {
    if (p.first_blocks[which + step] <= block) which += step;
  }
  const BatchedCopyParams::Piece& piece = p.pieces[which];
  const uint32_t first =
      (block - p.first_blocks[which]) * kPointwiseThreads * kPieceItems + thread_index();

  Address out[kPieceItems];
  Word4 items[kPieceItems];
  UNROLL for (int k = 0; k < kPieceItems; ++k) {
    uint32_t rest = min(first + k * kPointwiseThreads, piece.count - 1);
    Address in = piece.in;
    out[k] = piece.out;
    NO_UNROLL for (uint32_t axis = 0; axis <= piece.inner_axes; ++axis) {
      const auto digit =
          static_cast<int32_t>(axis < piece.inner_axes ? piece.extents[axis].take(rest) : rest);
      in += int64_t{digit} * piece.in_strides[axis];
      out[k] += int64_t{digit} * piece.out_strides[axis];
    }
    items[k] = load_item(piece.item_bytes, in);
  }
  UNROLL for (int k = 0; k < kPieceItems; ++k) {
    if (first + k * kPointwiseThreads < piece.count) store_item(piece.item_bytes, out[k], items[k]);
  }
}

}  // namespace oldflame::kernels
