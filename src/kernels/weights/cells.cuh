// Reading the packed layout that params/packed.hpp describes.
#pragma once

#include "blocks.cuh"
#include "codes.cuh"

namespace oldflame::kernels {

// Where some rows of a cell lie.
template <DType kType>
struct CellAddress {
  static constexpr Quantisation kFormat = quantisation(kType);
  static constexpr uint32_t kExtraWords = kFormat.bits - 4;  // of each row

  DEVICE CellAddress(Address matrix, uint32_t groups, uint32_t first_row, uint32_t group) {
    const uint32_t cell = first_row / kCellRows * groups + group;
    const uint32_t row = first_row % kCellRows;
    const Address panel = matrix + uint64_t{cell / kPanelCells} * kFormat.panel_bytes();
    const Address slot = panel + cell % kPanelCells * 16;
    codes = slot + row * kPieceStride;
    extra = slot + (kCellRows + row * kExtraWords / 4) * kPieceStride + row * kExtraWords % 4 * 4;
    scales = slot + kFormat.scale_offset() + row * 2;
    block_scales = panel + kFormat.block_scale_offset() + row * 4;
  }

  // By whole panels.
  DEVICE void skip(uint32_t bytes) {
    codes += bytes;
    extra += bytes;
    scales += bytes;
    block_scales += bytes;
  }

  // On to the next group of the same rows; `cell` is the number of the one that it leaves.
  DEVICE void next_group(uint32_t cell) {
    const bool leaves_panel = cell % kPanelCells == kPanelCells - 1;
    const uint32_t bytes = leaves_panel ? kFormat.panel_bytes() - kPieceStride + 16 : 16;
    codes += bytes;
    extra += bytes;
    scales += bytes;
    block_scales += leaves_panel ? kFormat.panel_bytes() : 0;
  }

  Address codes, extra, scales, block_scales;
};

// kCount words, in as few loads as can be; vectors of four lie `stride` apart.
template <int kCount>
DEVICE void fetch_words(Address address, int stride, uint32_t* words) {
  if constexpr (kCount == 1) {
    words[0] = fetch1(address);
  } else if constexpr (kCount == 2) {
    const Word2 pair = fetch2(address);
    words[0] = pair.x;
    words[1] = pair.y;
  } else {
    UNROLL for (int i = 0; i < kCount / 4; ++i) {
      const Word4 vector = fetch4(address + i * stride);
      UNROLL for (int e = 0; e < 4; ++e)
        words[4 * i + e] = vector[e];
    }
  }
}

// One group of kRows rows, in registers. The first row is a multiple of kRows.
template <DType kType, int kRows>
struct Groups {
  static constexpr Quantisation kFormat = quantisation(kType);

  // With whole cells, eight lanes hold a panel, and in Q4_K each loads one row's block scales for
  // all: two vector loads would ask for that sector twice, which is 2.8% more traffic.
  static constexpr bool kSharesBlockScales = kType == DType::kQ4_K && kRows == kCellRows;

  DEVICE void fetch_scales(const CellAddress<kType>& cell) {
    if constexpr (kRows == 1) {
      scale_pairs[0] = fetch_half_word(cell.scales);
    } else {
      fetch_words<kRows / 2>(cell.scales, 0, scale_pairs);
    }
    if constexpr (kSharesBlockScales) {
      block_scales[0] = fetch1(cell.block_scales + thread_index() % kPanelCells * 4);
    } else if constexpr (kFormat.has_block_scale) {
      fetch_words<kRows>(cell.block_scales, 16, block_scales);
    }
  }

  DEVICE void fetch(const CellAddress<kType>& cell) {
    UNROLL for (int r = 0; r < kRows; ++r) {
      fetch_words<4>(cell.codes + r * kPieceStride, 0, codes[r].words);
    }
    if constexpr (constexpr int kExtra = kFormat.bits - 4; kExtra > 0) {
      uint32_t extra[kRows * kExtra];
      fetch_words<kRows * kExtra>(cell.extra, kPieceStride, extra);
      UNROLL for (int i = 0; i < kRows * kExtra; ++i) {
        codes[i / kExtra].words[4 + i % kExtra] = extra[i];
      }
    }
    fetch_scales(cell);
  }

  DEVICE Scales<kType> scales(int row) const {
    if constexpr (kSharesBlockScales) {
      return {scale_pairs[row / 2], row % 2, shuffle_in_eight(block_scales[0], row)};
    }
    return {scale_pairs[row / 2], row % 2, kFormat.has_block_scale ? block_scales[row] : 0};
  }

  Codes<kFormat.bits> codes[kRows];
  uint32_t scale_pairs[(kRows + 1) / 2];
  uint32_t block_scales[kRows];
};

}  // namespace oldflame::kernels
