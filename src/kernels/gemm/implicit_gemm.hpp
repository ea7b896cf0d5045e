// Parameters of the implicit GEMM: out[row, column] = sum over the depth of a[row, depth] *
// b[column, depth], for each batch. Each of the four indices is a mixed-radix number whose digits
// have a stride in each tensor, so GEMMs, convolutions and their backward passes differ only in
// these parameters, and im2col never reaches memory. The rows, the columns and the depth are what
// BLAS calls M, N and K.
#pragma once

#include "../common/addressing.hpp"
#include "../elementwise/activation.hpp"

namespace oldflame::kernels {

enum Role : int { kLeft, kRight, kResult, kAddend, kResidual, kRoles };

inline constexpr int kMaxDigits = 4;

// What an index adds to the address in each tensor, and to the coordinates in the left one.
template <typename Offset>
struct Place {
  Offset offset[kRoles];
  uint32_t coordinates;
};

struct Index {
  struct Digit {
    Divisor extent;
    uint32_t coordinates;
    int64_t stride[kRoles];
  };

  uint32_t count;
  int32_t digits;
  Digit digit[kMaxDigits];

  // The offsets of rows and columns fit in 32 bits without a sign; the others need 64.
  template <typename Offset>
  constexpr Place<Offset> locate(uint32_t index) const {
    Place<Offset> place = {};
#ifdef __CUDA_ARCH__
#pragma nounroll
#endif
    for (int d = 0; d < digits; ++d) {
      const uint32_t value = digit[d].extent.take(index);
      place.coordinates += value * digit[d].coordinates;
      for (int role = 0; role < kRoles; ++role) {
        place.offset[role] += value * static_cast<Offset>(digit[d].stride[role]);
      }
    }
    return place;
  }
};

// Which elements of the left tensor exist; the others are padding. Coordinates are bit fields of
// one word, each with a guard bit on top. With `lower` added, a guard is set from coordinate 0 on,
// and with `upper`, from the image's extent on. So all axes are checked at once.
struct Bounds {
  uint32_t lower, upper, guards;

  constexpr bool hold(uint32_t with_lower, uint32_t with_upper) const {
    return (~(with_lower ^ with_upper) & guards) == 0;
  }
};

struct ImplicitGemmParams {
  Address data[kRoles];  // 0 for an absent addend or residual
  DType type[kRoles];
  Index rows, columns, depth, batches;
  Bounds bounds;
  int64_t step_stride[kRight + 1];  // of a tile's step, where the depth has one digit
  // Whether neighbouring lanes take neighbouring depths of the left and right tensors, and
  // neighbouring columns of the result: whichever lie closer in memory.
  bool across[kResult + 1];
  // Whether each four neighbours along that axis of the result are one aligned vector.
  bool in_fours[kRoles];
  uint64_t alpha, beta;  // the bits of a value of the sums' type
  Activation activation;

  // A block's index is (batch, split, band, row tile, column tile in the band). Blocks that run
  // together then share both operands in the L2 cache.
  Divisor band_tiles, row_tiles, bands, splits;
  // Split-K: each split sums so much of the depth into `partials`, and the last to finish adds them
  // up.
  uint32_t split_depth;
  Address partials, tickets;
  uint32_t lanes_log2;  // for the GEMV and depthwise kernels

  // For half arithmetic on scaled operands, else 0. The `ranges` kernel writes a float for each row
  // and column of each batch, and a word that is 1 if they all fit. The scaled kernel runs only
  // then, and an FP32 kernel for halves only otherwise.
  Address scales[kRight + 1], verdict;
  int32_t headroom;  // `ranges` makes each scale smaller by so many binades
};

// A block of `threads` takes `rows` x `columns` results, `depth` at a time.
struct TileShape {
  int rows, columns, depth, threads;
};

// sm_30 has 63 registers, which hold no more than 4 x 4 sums beside the addresses.
constexpr TileShape medium_tile(int target) {
  if (target == 30) return {.rows = 64, .columns = 64, .depth = 16, .threads = 256};
  return {.rows = 128, .columns = 64, .depth = 8, .threads = 128};
}
inline constexpr TileShape kLargeTile = {.rows = 128, .columns = 128, .depth = 8, .threads = 128};
// For half2 and for tensor cores. Operands that are gathered take more registers than octets do.
constexpr TileShape half_tile(int target, bool gathers) {
  return {
      .rows = 128, .columns = target >= 70 ? 128 : 64, .depth = gathers ? 16 : 32, .threads = 128};
}
inline constexpr TileShape kSmallTile = {.rows = 32, .columns = 32, .depth = 8, .threads = 64};
constexpr TileShape double_tile(int target) {
  return target > 30 ? TileShape{.rows = 64, .columns = 64, .depth = 8, .threads = 128}
                     : kSmallTile;
}

// A block of the `ranges` kernel takes so many rows, or columns. Its verdict has the first tickets.
inline constexpr TileShape kRangeTile = {.rows = 32, .columns = 1, .depth = 64, .threads = 128};
inline constexpr int kVerdictTicketBytes = 32;
// For the P100's deep GEMMs: the steps of a chain of sums in FP16, and their scales' headroom.
inline constexpr int kChainSteps = 4;
inline constexpr int kChainHeadroom = 1;

inline constexpr int kThinThreads = 128;
inline constexpr int kGemvColumns = 4;
inline constexpr int kGemvRowsAcross = 32;

// The depthwise kernel takes its whole depth at once.
inline constexpr TileShape kDepthwiseTile = {
    .rows = 128, .columns = 16, .depth = 128, .threads = 128};
inline constexpr int kDepthwiseGradientRows = 9;
inline constexpr int kDepthwiseGradientLanesLog2 = 4;

}  // namespace oldflame::kernels
