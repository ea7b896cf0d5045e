// Parameters and tile shapes of scaled dot-product attention (SDPA) on float tensors.
#pragma once

#include "../common/lines.hpp"

namespace oldflame::kernels {

inline constexpr int kSdpaThreads = 128;
inline constexpr int kSdpaTile = 64;  // queries and keys

// On tensor cores, a block has so many rows, and takes so many columns in a step. A kernel's width
// is the most elements that a key or a value may have.
constexpr int sdpa_tensor_core_rows(int width) { return width == 64 ? 128 : 64; }
inline constexpr int kSdpaStep = 32;
inline constexpr int kSdpaRangeThreads = 512;

// [size, rows, heads, batches]. Steps count elements.
struct HeadMatrices {
  constexpr uint32_t at(uint32_t row, uint32_t head, uint32_t batch) const {
    return row * step + head * head_step + batch * batch_step;
  }

  Vector elements;
  uint32_t step, head_step, batch_step;
};

struct SdpaParams {
  HeadMatrices q, k, v, out, mask;
  HeadMatrices q_gradient, k_gradient, v_gradient, out_gradient;
  uint32_t mask_key_step;
  Address log_sum_exp;
  Address levels;  // of the backward pass: each query's out . out_gradient
  Address ranges;  // if BF16 may take the tensor cores: a GradientRanges for each key head
  Divisor queries, heads, key_heads, group;
  int32_t keys, key_size, value_size;
  int32_t diagonal;  // from -queries to keys
  uint32_t rows;     // queries of all heads and batches
  // A block takes a slice of its results' elements, and works out all the scores for itself.
  Divisor slices, query_tiles, key_tiles;
  uint32_t key_blocks;  // of a gradient: those that take keys come before those that take queries
  float scale;

  uint32_t drop_below;  // of 2^16
  float kept_scale;
  uint64_t seed, offset;
};

}  // namespace oldflame::kernels
