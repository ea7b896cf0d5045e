// A matrix as bitsandbytes or PyTorch has quantised it. kernels/qgemm/formats/blockwise.hpp gives
// the layouts.
#pragma once

#include <array>

#include "kernels/qgemm/formats/blockwise.hpp"
#include "ops/core/operation.hpp"

namespace oldflame::ops {

using kernels::CodeLayout;
using NibbleLevels = std::array<float, kernels::kNibbleLevels>;

// QLoRA's quantiles of the normal distribution.
inline constexpr NibbleLevels kNf4Levels = {-1.0F,        -0.6961928F,  -0.52507305F,  -0.3949175F,
                                            -0.28444138F, -0.18477343F, -0.091050036F, 0.0F,
                                            0.0795803F,   0.1609302F,   0.2461123F,    0.33791524F,
                                            0.44070983F,  0.562617F,    0.72295684F,   1.0F};
// The FP4 of bitsandbytes, which is not E2M1's.
inline constexpr NibbleLevels kFp4Levels = {
    0, 0.0625F / 12,  8.F / 12,  1,  4.F / 12,  6.F / 12,  2.F / 12,  3.F / 12,
    0, -0.0625F / 12, -8.F / 12, -1, -4.F / 12, -6.F / 12, -2.F / 12, -3.F / 12};
inline constexpr NibbleLevels kInt4Levels = {-8, -7, -6, -5, -4, -3, -2, -1,
                                             0,  1,  2,  3,  4,  5,  6,  7};

// Every tensor is contiguous, and may have any shape.
struct BlockwiseMatrix {
  // F32, as kernels::NestedScales has them.
  struct Nested {
    Tensor levels, scales, offset;
  };

  CodeLayout layout;
  int64_t length, rows;
  Tensor codes;       // of any type
  Tensor scales;      // floats, or U8 if nested
  int64_t block = 1;  // weights that share a scale; kSignedBytes has a scale for each row instead
  std::optional<Nested> nested = {};
  NibbleLevels levels = {};
  std::optional<Tensor> level_table = {};  // F32, in place of `levels`; kIndexBytes needs one
  float unit = 1;                          // multiplies scales that are not nested
  int64_t tile_groups = 1;                 // of kInt4Tiles
};

Refusal refuse_blockwise(const BlockwiseMatrix& matrix);
kernels::BlockwiseMatrix blockwise_params(const BlockwiseMatrix& matrix);

// Refuses all but a contiguous tensor of this type with so many elements.
Refusal refuse_unless_array(std::string_view role, const Tensor& tensor, DType type, int64_t count);

}  // namespace oldflame::ops
