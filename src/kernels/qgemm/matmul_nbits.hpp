// Parameters of the kernels for weights of 2, 4 or 8 bits with a scale for each block.
#pragma once

#include "../common/addressing.hpp"

namespace oldflame::kernels {

// A thread reads this many neighbouring codes at once, which never straddle two blocks.
inline constexpr int kNBitsRun = 8;
inline constexpr int kNBitsGemvThreads = 128;
// A warp of the GEMV takes this many rows, which share each load of the input.
inline constexpr int kNBitsWarpRows = 4;

struct NBitsWeights {
  Address codes, scales, zeros;
  DType scale_type, zero_type;
  uint32_t bits, rows, depth;
  uint32_t blocks, block_log2;  // in a row, and of the codes in a block
};

struct NBitsDequantiseParams {
  NBitsWeights weights;
  Address out;
  DType out_type;
  Divisor runs;  // in a row
  uint32_t count;
};

struct NBitsGemvParams {
  NBitsWeights weights;
  Address out, in, addend;
  uint32_t addend_step;  // elements from one column to the next
  Divisor columns;
};

}  // namespace oldflame::kernels
